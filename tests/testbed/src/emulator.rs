//! A small client for the emulator that the stack is deployed to.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use quick_xml::events::Event;
use reqwest::{Method, RequestBuilder, Response, Url};
use serde_json::Value;

use crate::sigv4::{self, Credentials};

/// A service that speaks AWS's JSON protocol.
pub struct JsonApi {
    service: &'static str,
    target: &'static str,
    version: &'static str,
}

pub const EVENTS: JsonApi = JsonApi { service: "events", target: "AWSEvents", version: "1.1" };
pub const STATES: JsonApi = JsonApi { service: "states", target: "AWSStepFunctions", version: "1.0" };

#[derive(Clone)]
pub struct Emulator {
    pub operator: Credentials,
    http: reqwest::Client,
    url: Url,
    region: String,
}

/// Accepts only an address on this machine, so that no setting can point the test bed at AWS.
pub fn local_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| url.scheme() == "http" && matches!(url.host_str(), Some("127.0.0.1" | "localhost")));
    url.ok_or_else(|| format!("expected http://127.0.0.1:PORT, not {text:?}"))
}

pub fn local_client() -> Result<reqwest::Client> {
    // It speaks only plain HTTP, and must also start on a machine with no root certificates.
    #[expect(deprecated, reason = "rustls deprecates ring for lacking post-quantum algorithms, and no TLS is used")]
    let tls =
        rustls::ClientConfig::builder().with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
    let builder = reqwest::Client::builder()
        .no_proxy()
        .tls_backend_preconfigured(tls)
        .redirect(reqwest::redirect::Policy::none());
    // A kept connection can be closed by the other end just as a request that must not be repeated goes out.
    builder.pool_max_idle_per_host(0).build().context("can't make an HTTP client")
}

impl Emulator {
    pub fn new(url: Url, region: &str) -> Result<Self> {
        let variable = |name| std::env::var(name).unwrap_or_else(|_| "test".into());
        let operator = Credentials {
            key: variable("AWS_ACCESS_KEY_ID"),
            secret: variable("AWS_SECRET_ACCESS_KEY"),
            session_token: None,
        };
        Ok(Self { operator, http: local_client()?, url, region: region.into() })
    }

    pub async fn json(&self, api: &JsonApi, action: &str, input: Value) -> Result<Value> {
        let request = self
            .signed(Method::POST, api.service, "/", input.to_string())
            .header("content-type", format!("application/x-amz-json-{}", api.version))
            .header("x-amz-target", format!("{}.{action}", api.target));
        Ok(send(request, action).await?.json().await?)
    }

    /// A call in the query protocol. It returns XML, for [`elements`] and [`text`].
    pub async fn query(&self, service: &str, action: &str, parameters: &[(&str, &str)]) -> Result<String> {
        let body = serde_urlencoded::to_string([&[("Action", action)], parameters].concat())?;
        let request =
            self.signed(Method::POST, service, "/", body).header("content-type", "application/x-www-form-urlencoded");
        Ok(send(request, action).await?.text().await?)
    }

    pub async fn get(&self, service: &str, path: &str) -> Result<Value> {
        Ok(send(self.signed(Method::GET, service, path, String::new()), path).await?.json().await?)
    }

    /// Invokes a function by name or ARN. If `wait` is set, returns its answer, and its failure as an error.
    pub async fn invoke(&self, function: &str, payload: String, wait: bool) -> Result<Value> {
        let name = function.split_once(":function:").map_or(function, |(_, name)| name);
        let path = format!("/2015-03-31/functions/{}/invocations", sigv4::escape(name));
        let request = self
            .signed(Method::POST, "lambda", &path, payload)
            .header("x-amz-invocation-type", if wait { "RequestResponse" } else { "Event" });
        let response = send(request, "Invoke").await?;
        let failed = response.headers().contains_key("x-amz-function-error");
        let body = response.text().await?;
        if failed {
            bail!("{name} failed: {body}");
        }
        if body.is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_str(&body).with_context(|| format!("{name} did not answer with JSON"))
    }

    fn signed(&self, method: Method, service: &str, path: &str, body: String) -> RequestBuilder {
        let time = Timestamp::now();
        let date = time.strftime(sigv4::TIME_FORMAT).to_string();
        let request = sigv4::Request {
            method: method.as_str(),
            path,
            query: &[],
            headers: &[("host", self.url.authority()), ("x-amz-date", &date)],
            body: body.as_bytes(),
            time,
            region: &self.region,
            service,
        };
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
            self.operator.key,
            request.scope(),
            request.signed_headers(),
            request.signature(&self.operator.secret)
        );
        let mut url = self.url.clone();
        url.set_path(path);
        self.http.request(method, url).header("x-amz-date", date).header("authorization", authorization).body(body)
    }
}

async fn send(request: RequestBuilder, what: &str) -> Result<Response> {
    let response = request.send().await.with_context(|| format!("the emulator did not answer {what}"))?;
    let status = response.status();
    if !status.is_success() {
        bail!("the emulator refused {what} with {status}: {}", response.text().await?);
    }
    Ok(response)
}

/// The unparsed contents of each outermost element of that name.
pub fn elements<'a>(xml: &'a str, name: &str) -> Result<Vec<&'a str>> {
    let mut reader = quick_xml::Reader::from_str(xml);
    let mut found = Vec::new();
    loop {
        match reader.read_event()? {
            Event::Start(start) if start.name().as_ref() == name => {
                let span = reader.read_to_end(start.name())?;
                found.push(&xml[span.start as usize..span.end as usize]);
            }
            Event::Eof => return Ok(found),
            _ => {}
        }
    }
}

/// The text of the first element of that name.
pub fn text(xml: &str, name: &str) -> Result<String> {
    let raw = elements(xml, name)?.first().copied().with_context(|| format!("the emulator's answer has no {name}"))?;
    Ok(quick_xml::escape::unescape(raw)?.into_owned())
}
