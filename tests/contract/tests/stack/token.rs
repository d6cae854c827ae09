//! Our EKS token against botocore's, which is what `aws eks get-token` signs with.

use crate::local::run;
use aws_credential_types::Credentials;
use bailiff_adapters::eks::sign_token;
use bailiff_core::ids::ClusterName;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::{civil::DateTime, tz::TimeZone};
use serde_json::json;
use std::collections::BTreeMap;

/// The order of the query's parameters means nothing.
fn parts(url: &str) -> (&str, BTreeMap<String, String>) {
    let (address, query) = url.trim().split_once('?').unwrap();
    (address, serde_urlencoded::from_str(query).unwrap())
}

#[test]
fn the_token_has_the_address_parameters_and_signature_that_botocore_gives() {
    let (key, secret) = ("ASIAEXAMPLE", "made/up+secret");
    for (region, cluster, session) in [
        ("eu-west-1", "prod", None),
        ("us-east-1", "Team_A-1", Some("a+b/c==")),
        ("us-gov-west-1", "prod", Some("session")),
        ("cn-north-1", "prod", Some("session")),
    ] {
        let given = json!({"region": region, "cluster": cluster, "key": key, "secret": secret, "session": session});
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stack/botocore_token.py");
        let theirs = run("python", &[script], &given.to_string());
        let theirs = parts(&theirs);
        let at = DateTime::strptime("%Y%m%dT%H%M%SZ", &theirs.1["X-Amz-Date"]).unwrap();

        let credentials = Credentials::new(key, secret, session.map(str::to_owned), None, "test");
        let at = TimeZone::UTC.to_timestamp(at).unwrap().into();
        let token = sign_token(&credentials, region, &ClusterName::new(cluster), at).unwrap();
        let ours = URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.").unwrap()).unwrap();
        assert_eq!(parts(str::from_utf8(&ours).unwrap()), theirs);
        assert_eq!(theirs.1["X-Amz-SignedHeaders"], "host;x-k8s-aws-id");
    }
}
