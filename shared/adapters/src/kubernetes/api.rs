//! Requests to the API server, each with a time limit.

use super::{access::Access, reply::Reply};
use crate::with_causes;
use bailiff_steps::ports::{Answer, PortError};
use http::{Method, header};
use k8s_openapi::{List, ListableResource};
use kube::client::Body;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::time::Duration;
use tokio::time::timeout;

const LOOKUP: Duration = Duration::from_secs(5);
const REQUEST: Duration = Duration::from_secs(4);
const LIST_PAGE: Duration = Duration::from_secs(10);
const PAGE_SIZE: &str = "500";

/// A name that an object could have, and so is safe as it stands in a path or a field selector.
#[derive(Clone, Copy)]
pub struct Name<'a>(&'a str);

impl<'a> Name<'a> {
    /// `None` means that there is no such object.
    pub fn new(text: &'a str) -> Option<Self> {
        let inner = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let valid =
            text.len() <= 253 && text.starts_with(inner) && text.chars().all(|c| inner(c) || c == '-' || c == '.');
        valid.then_some(Self(text))
    }
}

impl std::fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.0)
    }
}

pub struct Api(pub Access);

impl Api {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Answer<Option<T>> {
        let reply = self.request(Method::GET, path, Vec::new(), REQUEST).await?;
        if reply.is_not_found() { Ok(None) } else { reply.json().map(Some) }
    }

    /// Holds one page at a time. A filtered page can be empty and still have a successor.
    pub async fn list<T>(&self, path: &str, fields: &str, mut visit: impl FnMut(T) -> Answer<()>) -> Answer<()>
    where
        T: ListableResource + DeserializeOwned,
    {
        let mut next = String::new();
        loop {
            let query =
                serde_urlencoded::to_string([("limit", PAGE_SIZE), ("fieldSelector", fields), ("continue", &next)]);
            let query = query.map_err(|error| PortError::Refused(error.to_string()))?;
            let page: List<T> =
                self.request(Method::GET, &format!("{path}?{query}"), Vec::new(), LIST_PAGE).await?.json()?;
            page.items.into_iter().try_for_each(&mut visit)?;
            next = page.metadata.continue_.unwrap_or_default();
            if next.is_empty() {
                return Ok(());
            }
        }
    }

    /// Sent once. A PATCH is a JSON merge patch.
    pub async fn write(&self, method: Method, path: &str, body: &Value) -> Answer<Reply> {
        self.request(method, path, body.to_string().into_bytes(), REQUEST).await
    }

    async fn request(&self, method: Method, target: &str, body: Vec<u8>, limit: Duration) -> Answer<Reply> {
        let action = format!("{method} {}", target.split('?').next().unwrap_or(target));
        let access = timeout(LOOKUP, self.0.get()).await;
        let (client, bearer) = access
            .map_err(|_| PortError::Unavailable(format!("{action}: EKS did not describe the cluster in time")))??;
        let media_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let exchange = async || {
            let request = http::Request::builder()
                .method(&method)
                .uri(target)
                .header(header::AUTHORIZATION, &bearer)
                .header(header::ACCEPT, "application/json")
                .header(header::CONTENT_TYPE, media_type)
                .body(Body::from(body.clone()));
            let response = client.send(request.map_err(kube::Error::HttpError)?).await?;
            let code = response.status().as_u16();
            let body = response.into_body().collect_bytes().await?.into();
            Ok::<_, kube::Error>(Reply { action: action.clone(), code, body })
        };
        let attempts = async {
            match exchange().await {
                // A pooled connection may have died while Lambda had the process frozen.
                Err(_) if method == Method::GET => exchange().await,
                outcome => outcome,
            }
        };
        let why = match timeout(limit, attempts).await {
            Ok(Ok(reply)) => {
                if reply.code == 401 {
                    self.0.doubt();
                }
                return Ok(reply);
            }
            Ok(Err(error)) => with_causes(&error),
            Err(_) => format!("no answer in {} s", limit.as_secs()),
        };
        self.0.doubt();
        Err(PortError::Unavailable(format!("Kubernetes: {action}: {why}")))
    }
}
