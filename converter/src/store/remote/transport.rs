//! The HTTP client below object_store. Every request passes through here, so this is where redirects are followed,
//! traffic is counted and an answer's status is noted.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use http::header::{self, HeaderName};
use http_body_util::BodyExt;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
};
use object_store::{ClientConfigKey, ClientOptions};
use reqwest::{Certificate, NoProxy, Proxy};
use serde::Serialize;
use url::Url;

use super::answer::{self, REGION};
use super::failure::Problem;
use super::settings::is_on;
use super::web::WebLogin;

/// As in browsers. A login at NASA Earthdata takes five.
pub const MOST_REDIRECTS: usize = 20;
/// The only headers that follow a redirect to another host. Any other may be a secret.
const HARMLESS_HEADERS: [HeaderName; 3] = [header::RANGE, header::IF_MATCH, header::ACCEPT_ENCODING];

/// What has crossed the network, with repeats and redirects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Traffic {
    pub requests: u64,
    /// The bodies of the answers.
    pub bytes: u64,
}

/// Counts [`Traffic`].
#[derive(Debug, Default)]
pub struct TrafficMeter {
    requests: AtomicU64,
    bytes: AtomicU64,
}

impl TrafficMeter {
    /// The traffic so far.
    pub fn read(&self) -> Traffic {
        Traffic { requests: self.requests.load(Ordering::Relaxed), bytes: self.bytes.load(Ordering::Relaxed) }
    }
}

/// Makes the clients that object_store asks for.
#[derive(Clone)]
pub struct Transport {
    pub meter: Arc<TrafficMeter>,
    /// None for a bucket, whose requests object_store has signed.
    pub login: Option<Arc<WebLogin>>,
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

/// A client that follows no redirects. object_store's own does, and takes session tokens along to any host.
pub fn http_client(options: &ClientOptions) -> reqwest::Result<reqwest::ClientBuilder> {
    use ClientConfigKey as Key;
    let value = |key| options.get_config_value(&key);
    let duration = |key| value(key).and_then(|it| humantime::parse_duration(&it).ok());
    let agent = value(Key::UserAgent).unwrap_or(concat!("zarrsmith/", env!("CARGO_PKG_VERSION")).into());
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(agent)
        .https_only(!is_on(value(Key::AllowHttp)))
        .danger_accept_invalid_certs(is_on(value(Key::AllowInvalidCertificates)));
    if is_on(value(Key::Http2Only)) {
        builder = builder.http2_prior_knowledge();
    } else if is_on(value(Key::Http1Only)) {
        builder = builder.http1_only();
    }
    if let Some(url) = value(Key::ProxyUrl) {
        let exceptions = value(Key::ProxyExcludes).and_then(|it| NoProxy::from_string(&it));
        builder = builder.proxy(Proxy::all(url)?.no_proxy(exceptions));
    }
    if let Some(pem) = value(Key::ProxyCaCertificate) {
        builder = builder.tls_certs_merge([Certificate::from_pem(pem.as_bytes())?]);
    }
    if let Some(limit) = duration(Key::Timeout) {
        builder = builder.timeout(limit);
    }
    if let Some(limit) = duration(Key::ConnectTimeout) {
        builder = builder.connect_timeout(limit);
    }
    if let Some(limit) = duration(Key::ReadTimeout) {
        builder = builder.read_timeout(limit);
    }
    if let Some(limit) = duration(Key::PoolIdleTimeout) {
        builder = builder.pool_idle_timeout(limit);
    }
    Ok(builder)
}

impl HttpConnector for Transport {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = http_client(options).and_then(reqwest::ClientBuilder::build);
        let client =
            client.map_err(|it| object_store::Error::Generic { store: "HTTP", source: it.into() })?;
        Ok(HttpClient::new(Connection { client: HttpClient::new(client), transport: self.clone() }))
    }
}

/// One pool of connections.
#[derive(Debug)]
pub struct Connection {
    client: HttpClient,
    transport: Transport,
}

pub fn url_of(request: &HttpRequest) -> Result<Url, Problem> {
    Url::parse(&request.uri().to_string()).map_err(|_| Problem::other("this is no valid URL"))
}

/// `request`, to be sent to `url`.
pub fn redirected(request: &HttpRequest, url: &Url) -> Result<HttpRequest, Problem> {
    let mut next = request.clone();
    *next.uri_mut() =
        url.as_str().parse().map_err(|_| Problem::other("the server redirects to no valid URL"))?;
    if url.origin() != url_of(request)?.origin() {
        let kept = request.headers().iter().filter(|(name, _)| HARMLESS_HEADERS.contains(name));
        *next.headers_mut() = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
    Ok(next)
}

/// Where the answer from `url` redirects to, if anywhere.
pub fn redirect_target(url: &Url, response: &HttpResponse) -> Result<Option<Url>, Problem> {
    let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
    let Some(location) = response.headers().get(header::LOCATION).filter(|_| is_redirect) else {
        return Ok(None);
    };
    let target = url.join(&String::from_utf8_lossy(location.as_bytes())).ok();
    let Some(mut target) = target.filter(|it| matches!(it.scheme(), "http" | "https")) else {
        return Err(Problem::other("the server redirects to no valid URL"));
    };
    if (url.scheme(), target.scheme()) == ("https", "http") {
        let host = target.host_str().unwrap_or_default();
        return Err(Problem::other(format!("the server redirects to {host} without encryption")));
    }
    let _ = (target.set_username(""), target.set_password(None), target.set_fragment(None));
    Ok(Some(target))
}

pub fn endless_redirects() -> Problem {
    let message = format!("the server redirects more than {MOST_REDIRECTS} times; a login may have failed");
    Problem::other(message)
}

impl Connection {
    /// One request, and its answer as it comes.
    pub async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let meter = self.transport.meter.clone();
        meter.requests.fetch_add(1, Ordering::Relaxed);
        let response = self.client.execute(request).await?;
        Ok(response.map(|body| {
            HttpResponseBody::new(body.map_frame(move |frame| {
                meter.bytes.fetch_add(frame.data_ref().map_or(0, |it| it.len() as u64), Ordering::Relaxed);
                frame
            }))
        }))
    }

    async fn call_bucket(&self, first: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (mut url, mut request) = (url_of(&first)?, first.clone());
        for _ in 0..=MOST_REDIRECTS {
            let response = self.exchange(request).await?;
            // A request for another region needs a new signature.
            let is_followed = !response.headers().contains_key(REGION);
            let target = redirect_target(&url, &response)?.filter(|_| is_followed);
            // A write keeps its headers, or it would lose its condition.
            let may_go = |target: &Url| first.method().is_safe() || target.origin() == url.origin();
            let Some(target) = target.filter(may_go) else {
                return answer::prepare(&first, response, None).await;
            };
            answer::discard(response).await;
            (request, url) = (redirected(&first, &target)?, target);
        }
        Err(endless_redirects().into())
    }
}

#[async_trait]
impl HttpService for Connection {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        answer::note(None);
        match &self.transport.login {
            Some(login) => login.call(self, request).await,
            None => self.call_bucket(request).await,
        }
    }
}
