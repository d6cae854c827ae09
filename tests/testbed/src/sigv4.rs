//! Signature Version 4. The canonical request is built here and not by aws-sigv4, which the functions
//! use: a token is then checked by other code than made it.

use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

pub const TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";

#[derive(Clone)]
pub struct Credentials {
    pub key: String,
    pub secret: String,
    pub session_token: Option<String>,
}

pub struct Request<'a> {
    pub method: &'a str,
    /// As sent, with its escapes.
    pub path: &'a str,
    pub query: &'a [(&'a str, &'a str)],
    /// The signed headers, in lower case and in order.
    pub headers: &'a [(&'a str, &'a str)],
    pub body: &'a [u8],
    pub time: Timestamp,
    pub region: &'a str,
    pub service: &'a str,
}

impl Request<'_> {
    pub fn scope(&self) -> String {
        format!("{}/{}/{}/aws4_request", self.time.strftime("%Y%m%d"), self.region, self.service)
    }

    pub fn signed_headers(&self) -> String {
        self.headers.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(";")
    }

    pub fn signature(&self, secret: &str) -> String {
        let path: Vec<_> = self.path.split('/').map(escape).collect();
        let mut query: Vec<_> = self.query.iter().map(|(name, value)| (escape(name), escape(value))).collect();
        query.sort();
        let query: Vec<_> = query.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let canonical =
            [self.method, &path.join("/"), &query.join("&"), &headers, &self.signed_headers(), &sha256(self.body)]
                .join("\n");
        let text =
            format!("AWS4-HMAC-SHA256\n{}\n{}\n{}", self.time.strftime(TIME_FORMAT), self.scope(), sha256(canonical));
        calculate_signature(generate_signing_key(secret, self.time.into(), self.region, self.service), text.as_bytes())
    }
}

pub fn sha256(data: impl AsRef<[u8]>) -> String {
    Sha256::digest(data).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Percent-encodes all but the unreserved characters.
pub fn escape(text: &str) -> String {
    let escaped = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    text.bytes().map(escaped).collect()
}
