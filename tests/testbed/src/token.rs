//! The API server's token webhook, which checks `k8s-aws-v1` tokens as EKS and STS would together.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Json;
use axum::extract::State;
use base64::prelude::*;
use jiff::{SignedDuration, Timestamp};
use reqwest::Url;
use serde_json::{Value, json};

use crate::server::App;
use crate::sigv4::{self, Credentials};

const PARAMETERS: [&str; 9] = [
    "Action",
    "Version",
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-Security-Token",
    "X-Amz-Signature",
    "X-Amz-SignedHeaders",
];

/// EKS ignores `X-Amz-Expires` in favour of this.
const VALIDITY: SignedDuration = SignedDuration::from_mins(15);

pub async fn review(State(app): State<Arc<App>>, Json(review): Json<Value>) -> Json<Value> {
    let status = match authenticate(&app, review["spec"]["token"].as_str().unwrap_or_default()).await {
        Ok((username, groups)) => json!({"authenticated": true, "user": {"username": username, "groups": groups}}),
        Err(error) => {
            tracing::warn!("refused a Kubernetes token: {error:#}");
            json!({"authenticated": false, "error": format!("{error:#}")})
        }
    };
    Json(json!({"apiVersion": review["apiVersion"], "kind": "TokenReview", "status": status}))
}

async fn authenticate(app: &App, token: &str) -> Result<(String, Vec<String>)> {
    let token = Token::parse(token)?;
    let verify = |credentials| token.verify(credentials, &app.cluster, &app.account.region, Timestamp::now());
    if token.key() == app.emulator.operator.key {
        verify(&app.emulator.operator)?;
        // EKS makes the creator of a cluster its administrator.
        return Ok(("operator".into(), vec!["system:masters".into()]));
    }
    let principal = app.deployment.principal(token.key()).await?.context("the access key is no deployed function's")?;
    verify(&principal.credentials)?;
    let groups =
        principal.kubernetes_groups.clone().with_context(|| format!("{} has no access entry", principal.role))?;
    Ok((principal.session_arn.clone(), groups))
}

/// A presigned GetCallerIdentity URL. It is only read, never fetched.
struct Token {
    host: String,
    query: BTreeMap<String, String>,
}

impl Token {
    fn parse(token: &str) -> Result<Self> {
        ensure!(token.len() <= 4096, "the token is longer than 4 KiB");
        let encoded = token.strip_prefix("k8s-aws-v1.").context("the token does not start with k8s-aws-v1.")?;
        let decoded = BASE64_URL_SAFE_NO_PAD.decode(encoded).context("the token is not unpadded base64url")?;
        let url = Url::parse(&String::from_utf8(decoded)?).context("the token holds no URL")?;
        ensure!(url.scheme() == "https" && url.path() == "/", "the URL must be https, with the path /");
        let mut query = BTreeMap::new();
        for (name, value) in url.query_pairs().into_owned() {
            ensure!(PARAMETERS.contains(&name.as_str()), "the parameter {name:?} is not allowed");
            ensure!(query.insert(name, value).is_none(), "a parameter is repeated");
        }
        Ok(Self { host: url.authority().into(), query })
    }

    fn get(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    fn key(&self) -> &str {
        self.get("X-Amz-Credential").split('/').next().unwrap_or_default()
    }

    fn verify(&self, credentials: &Credentials, cluster: &str, region: &str, now: Timestamp) -> Result<()> {
        let region = if self.host == "sts.amazonaws.com" {
            "us-east-1"
        } else {
            ensure!(self.host == format!("sts.{region}.amazonaws.com"), "{:?} is not STS in {region}", self.host);
            region
        };
        let date = jiff::civil::DateTime::strptime(sigv4::TIME_FORMAT, self.get("X-Amz-Date"))
            .context("X-Amz-Date is no time")?;
        let time = jiff::tz::Offset::UTC.to_timestamp(date)?;
        ensure!(now.duration_since(time).abs() <= VALIDITY, "the token was signed at {time}, over 15 minutes from now");
        ensure!(matches!(self.get("X-Amz-Expires").parse(), Ok(0..=900_u32)), "X-Amz-Expires must be from 0 to 900");

        let signed = self.query.iter().filter(|(name, _)| *name != "X-Amz-Signature");
        let query: Vec<_> = signed.map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let headers = [("host", self.host.as_str()), ("x-k8s-aws-id", cluster)];
        let request = sigv4::Request {
            method: "GET",
            path: "/",
            query: &query,
            headers: &headers,
            body: b"",
            time,
            region,
            service: "sts",
        };
        for (name, expected) in [
            ("Action", "GetCallerIdentity"),
            ("Version", "2011-06-15"),
            ("X-Amz-Algorithm", "AWS4-HMAC-SHA256"),
            ("X-Amz-SignedHeaders", &request.signed_headers()),
            ("X-Amz-Credential", &format!("{}/{}", credentials.key, request.scope())),
        ] {
            ensure!(self.get(name) == expected, "{name} is {:?}, not {expected:?}", self.get(name));
        }
        ensure!(
            self.query.get("X-Amz-Security-Token") == credentials.session_token.as_ref(),
            "the session token is missing or wrong"
        );
        ensure!(
            self.get("X-Amz-Signature") == request.signature(&credentials.secret),
            "the signature does not match: a wrong secret, or another cluster than {cluster:?}"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Presigned by botocore for the cluster `demo`, with the credentials below.
    const URL: &str = "https://sts.eu-west-1.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15\
        &X-Amz-Algorithm=AWS4-HMAC-SHA256\
        &X-Amz-Credential=ASIAEXAMPLE%2F20261225%2Feu-west-1%2Fsts%2Faws4_request\
        &X-Amz-Date=20261225T131744Z\
        &X-Amz-Expires=60\
        &X-Amz-SignedHeaders=host%3Bx-k8s-aws-id\
        &X-Amz-Security-Token=a%2Fb%2Bc%3D\
        &X-Amz-Signature=3d534210fc65860fa2369512a059e084a70115b1b40c439fb3aa1f255bc5957a";
    const SIGNED_AT: &str = "20261225T131744Z";

    fn check(url: &str, cluster: &str, minutes_later: i64) -> String {
        let credentials =
            Credentials { key: "ASIAEXAMPLE".into(), secret: "secret".into(), session_token: Some("a/b+c=".into()) };
        let now = SIGNED_AT.parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minutes_later);
        let token = Token::parse(&format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url)));
        token
            .and_then(|token| token.verify(&credentials, cluster, "eu-west-1", now))
            .map_or_else(|error| error.to_string(), |()| "valid".into())
    }

    #[test]
    fn botocores_token_is_valid_for_fifteen_minutes() {
        assert_eq!(check(URL, "demo", 15), "valid");
        assert!(check(URL, "demo", 16).contains("over 15 minutes"));
    }

    #[test]
    fn a_token_for_another_cluster_is_refused() {
        assert!(check(URL, "other", 0).contains("signature does not match"));
    }

    #[test]
    fn a_changed_token_is_refused() {
        assert!(check(&URL.replace("Expires=60", "Expires=61"), "demo", 0).contains("signature does not match"));
        assert!(check(&URL.replace("%3Bx-k8s-aws-id", ""), "demo", 0).contains("X-Amz-SignedHeaders"));
        assert!(check(&format!("{URL}&Extra=1"), "demo", 0).contains("not allowed"));
    }
}
