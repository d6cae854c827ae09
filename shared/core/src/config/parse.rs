//! Reads the document strictly: whatever isn't understood is an error, because a line that was
//! passed over could be the one that says `observe`.

use super::{
    Config, ConfigError, MAX_BYTES, SpotSettings,
    document::Tree,
    format_duration,
    keys::{KEYS, Key, ORDER},
};
use crate::{ids::GroupName, text::short};
use std::collections::BTreeSet;

const GROUPS: &str = "groups";
const LATER_SECTIONS: [&str; 4] = ["shredder", "reapers", "cells", "agents"];

impl Config {
    /// An empty document gives the defaults.
    pub fn parse(document: &str) -> Result<Self, ConfigError> {
        if document.len() > MAX_BYTES {
            return Err(ConfigError(vec![format!(
                "the document is over the limit of {MAX_BYTES} bytes: remove comments, and keys that repeat a default"
            )]));
        }
        // The YAML parser takes a NUL for the end of its input.
        if document.contains('\0') {
            return Err(ConfigError(vec!["the document contains a NUL byte: save it as UTF-8 text".to_owned()]));
        }
        let tree = Tree::parse(document).map_err(|fault| ConfigError(vec![fault]))?;
        let mut reader = Reader::default();
        let config = reader.document(&tree);
        if reader.faults.is_empty() { Ok(config) } else { Err(ConfigError(reader.faults)) }
    }
}

/// What is left of a key without letter case and word separators.
fn folded(key: &str) -> String {
    key.replace(['-', '_'], "").to_ascii_lowercase()
}

fn spot_key(written: &str) -> Option<&'static Key> {
    let written = folded(written);
    KEYS.iter().find(|key| key.name.eq_ignore_ascii_case(&written))
}

fn nearest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = folded(written);
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&written, &folded(name)), name));
    scored.filter(|(score, _)| *score >= 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

fn join(path: &str, key: &str) -> String {
    let key = short(key, 80);
    if path.is_empty() { key } else { format!("{path}.{key}") }
}

#[derive(Default)]
struct Reader {
    faults: Vec<String>,
    /// The paths of keys whose values were refused.
    refused: BTreeSet<String>,
}

impl Reader {
    fn fault(&mut self, path: &str, what: impl AsRef<str>) {
        let path = if path.is_empty() { "the document" } else { path };
        self.faults.push(format!("{path}: {}", what.as_ref()));
    }

    /// A mapping's entries. Two keys with the same `identity` are a fault.
    fn entries<'t>(&mut self, path: &str, tree: &'t Tree, identity: fn(&str) -> String) -> &'t [(String, Tree)] {
        let entries = match tree {
            Tree::Map(entries) => entries.as_slice(),
            Tree::Empty => &[],
            Tree::Scalar(_) | Tree::List(_) => {
                self.fault(path, format!("found {tree}: write `key: value` lines, with a space after each colon"));
                &[]
            }
        };
        let mut seen = BTreeSet::new();
        for (key, value) in entries {
            if !seen.insert(identity(key)) {
                self.fault(&join(path, key), format!("given again, with {value}: keep only one"));
            }
        }
        entries
    }

    fn document(&mut self, tree: &Tree) -> Config {
        let mut config = Config::default();
        for (key, value) in self.entries("", tree, folded) {
            let (section, path) = (folded(key), join("", key));
            if section == "spot" {
                config = self.spot(value);
            } else if LATER_SECTIONS.contains(&section.as_str()) {
                self.fault(&path, "this section is not in this version of Bailiff: remove it");
            } else if section == GROUPS || spot_key(key).is_some() {
                self.fault(&path, format!("not a section (found {value}): indent it under `spot:`"));
            } else if nearest(key, ["spot"]).is_some() {
                self.fault(&path, "unknown section: did you mean spot?");
            } else {
                self.fault(&path, "unknown section: the only one in this version is spot");
            }
        }
        config
    }

    fn spot(&mut self, tree: &Tree) -> Config {
        let entries = self.entries("spot", tree, folded);
        let (groups, own): (Vec<_>, Vec<_>) = entries.iter().partition(|(key, _)| folded(key) == GROUPS);
        let mut config = Config { spot: self.settings("spot", &own, SpotSettings::default()), ..Config::default() };
        for (_, groups) in groups {
            for (name, tree) in self.entries("spot.groups", groups, str::to_owned) {
                let settings = self.group(name, tree, &config.spot);
                config.spot_groups.insert(GroupName::new(name), settings);
            }
        }
        config
    }

    fn group(&mut self, name: &str, tree: &Tree, inherited: &SpotSettings) -> SpotSettings {
        let path = join("spot.groups", name);
        let printable = name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b':');
        if !printable || name.trim() != name || !(1..=255).contains(&name.len()) {
            self.fault(&path, "not the name of an Auto Scaling group: write the spot group's exact name, not its ARN");
        } else if name.contains('*') {
            self.fault(&path, "patterns are not supported: write each spot group's exact name");
        }
        match tree {
            Tree::Empty => self.fault(&path, "has no keys: indent its keys under it, or remove it"),
            Tree::Scalar(_) if spot_key(name).is_some() => {
                self.fault(&path, format!("not a group (found {tree}): indent it under a group's name"));
                return inherited.clone();
            }
            Tree::Scalar(_) | Tree::List(_) | Tree::Map(_) => {}
        }
        let entries: Vec<_> = self.entries(&path, tree, folded).iter().collect();
        self.settings(&path, &entries, inherited.clone())
    }

    fn settings(&mut self, path: &str, entries: &[&(String, Tree)], mut settings: SpotSettings) -> SpotSettings {
        let mut written = Vec::new();
        for (name, value) in entries {
            let Some(key) = spot_key(name) else {
                self.unknown_key(path, name, value);
                continue;
            };
            let set = match value {
                _ if let Some(text) = value.joined().filter(|_| key.takes_a_list()) => {
                    key.set(&mut settings, &text).map_err(|what| format!("the list {what}"))
                }
                Tree::Scalar(text) => key.set(&mut settings, text).map_err(|what| format!("{value} {what}")),
                Tree::Empty | Tree::List(_) | Tree::Map(_) => Err(format!("found {value}: write {}", key.expected())),
            };
            match set {
                Ok(()) => written.push(key.name),
                Err(what) => {
                    self.fault(&join(path, name), what);
                    self.refused.insert(join(path, key.name));
                }
            }
        }
        self.contradictions(path, &written, &settings);
        settings
    }

    fn unknown_key(&mut self, path: &str, name: &str, value: &Tree) {
        let known = KEYS.iter().map(|key| key.name).chain((path == "spot").then_some(GROUPS));
        let fix = match (nearest(name, known), value) {
            (Some(key), _) => format!("did you mean {key}?"),
            (None, Tree::Map(_)) => "a group's name goes directly under spot.groups".to_owned(),
            (None, Tree::Empty | Tree::Scalar(_) | Tree::List(_)) => {
                "remove it, or see docs/configuration.md for the keys".to_owned()
            }
        };
        self.fault(&join(path, name), format!("unknown key (found {value}): {fix}"));
    }

    /// Reports a pair only where one of its keys was written, and not on top of a refused value.
    fn contradictions(&mut self, path: &str, written: &[&str], settings: &SpotSettings) {
        for (lower, upper) in ORDER {
            let refused = |key| [path, "spot"].iter().any(|path| self.refused.contains(&join(path, key)));
            if refused(lower) || refused(upper) || !(written.contains(&lower) || written.contains(&upper)) {
                continue;
            }
            let read = |name| spot_key(name).and_then(|key| key.duration(settings));
            let show = |name, duration| {
                let origin = match (written.contains(&name), path) {
                    (true, _) => "",
                    (false, "spot") => ", the default",
                    (false, _) => ", inherited",
                };
                format!("{name} ({}{origin})", format_duration(duration))
            };
            if let (Some(low), Some(high)) = (read(lower), read(upper))
                && low > high
            {
                let (low, high) = (show(lower, low), show(upper, high));
                self.fault(path, format!("{low} is longer than {high}: shorten the first or lengthen the second"));
            }
        }
    }
}
