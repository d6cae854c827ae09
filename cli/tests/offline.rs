//! The commands that need no AWS, run as a user runs them.

use serde_json::{Value, json};
use std::{
    fs,
    process::{Command, Output},
};

/// With no credentials, no region and no way to look for either.
fn bailiff(words: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bailiff"));
    command.args(words).env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
    command.env("AWS_CONFIG_FILE", "/dev/null").env("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");
    command
}

fn on_file(words: &[&str], content: impl AsRef<[u8]>) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    bailiff(words).arg(file.path()).output().unwrap()
}

#[track_caller]
fn assert_bad_input(output: &Output, words: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{said}");
    assert!(said.contains(words) && output.stdout.is_empty(), "{said}");
}

#[test]
fn check_shows_each_mode_and_what_differs() {
    let output = on_file(&["config", "check"], "spot: {join_timeout: 900s, groups: {a: {mode: observe}}}");
    assert!(output.status.success());
    let text = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<_> = text.lines().skip(1).map(str::trim).collect();
    assert_eq!(lines, ["spot.mode: enforce", "spot.joinTimeout: 15m", "spot.groups.a.mode: observe"]);
}

#[test]
fn the_settings_that_check_prints_as_json_are_a_document_with_the_same_meaning() {
    let check = |document: String| -> Value {
        serde_json::from_slice(&on_file(&["config", "check", "-o", "json"], document).stdout).unwrap()
    };
    let first = check("spot: {maxFallbacks: 2, returnWindow: Sat-Sun 22:00-6:00 Asia/Tokyo}".to_owned());
    assert_eq!(first["spot"]["maxFallbacks"], 2);
    assert_eq!(check(json!({"spot": first["spot"]}).to_string()), first);
}

#[test]
fn faults_come_as_json_too() {
    let output = on_file(&["-o", "json", "config", "check"], "spot: {mode: observ, drainTimeout: 300}");
    let error = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["error"];
    assert_eq!((output.status.code(), &error["kind"]), (Some(2), &json!("bad-input")));
    assert_eq!(error["details"].as_array().unwrap().len(), 2);
}

#[test]
fn a_file_that_is_no_configuration_is_bad_input_before_any_call() {
    for action in ["check", "apply"] {
        let words = ["config", action];
        assert_bad_input(&on_file(&words, b"spot:\n# \xe9\n"), "line 2 is not UTF-8");
        assert_bad_input(&on_file(&words, "é".repeat(50_000)), "8192 bytes");
        assert_bad_input(&on_file(&words, "\"\\e[2J\": 1"), "\\u{1b}[2J");
        assert_bad_input(&bailiff(&words).arg("missing.yaml").output().unwrap(), "cannot read missing.yaml");
        assert_bad_input(&bailiff(&words).arg(".").output().unwrap(), "cannot read .");
    }
}

#[test]
fn a_missing_or_malformed_target_says_what_to_pass() {
    for (words, advice) in [
        (&["status"][..], "BAILIFF_STACK"),
        (&["status", "--stack", "my stack"], "letters, digits and dashes"),
        (&["status", "--stack", "prod"], "--region"),
        (&["status", "--stack", "prod", "--region", "eu west"], "eu-west-1"),
        (&["status", "-o", "xml"], "json"),
    ] {
        assert_bad_input(&bailiff(words).output().unwrap(), advice);
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    for format in ["text", "json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = bailiff(&["config", "check", "-", "-o", format]).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    }
}

#[test]
fn a_named_profile_never_gives_way_to_keys_in_the_environment() {
    let mut command = bailiff(&["status", "--stack", "prod", "--region", "eu-west-1", "--profile", "staging"]);
    let keys = [("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test")];
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    command.envs(keys).env("AWS_ENDPOINT_URL", format!("http://{}", listener.local_addr().unwrap()));
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("credentials for the profile \"staging\""), "{said}");
}
