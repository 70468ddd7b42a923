//! Brings answers into the form that object_store expects, and notes what it would drop of a refusal.

use std::cell::RefCell;
use std::io::{ErrorKind, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use futures::TryStreamExt;
use http::{HeaderMap, Method, StatusCode, header};
use http_body::{Body, Frame};
use object_store::client::{HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody};

use super::failure::Problem;

/// The size of an object whose answer is chunked or compressed, and so does not tell it.
pub const UNKNOWN_SIZE: u64 = u64::MAX;
pub const REGION: &str = "x-amz-bucket-region";
/// How much of a refusal or a redirect is read.
const MOST_ERROR_BYTES: usize = 64 << 10;
/// Deflate expands by a thousand at most, so this much gives a few MiB.
const INFLATED_AT_ONCE: usize = 4 << 10;
/// Shorter parts of a header or a query are names and dates, not secrets.
const SHORTEST_SENT_SECRET: usize = 8;

tokio::task_local! {
    /// object_store keeps its error types private, and drops the headers of a refusal.
    static LATEST: RefCell<Option<Refusal>>;
}

/// An answer that is no success.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// The server's name for the error, or empty.
    pub code: String,
    /// The server's own words.
    pub message: Option<String>,
    pub retry_after: Option<Duration>,
    /// Where S3 says that the bucket is.
    pub region: Option<String>,
    /// What the user can do about a login that failed.
    pub advice: Option<String>,
}

/// Runs `attempt`, and gives its last answer too if that was a refusal.
pub async fn with_refusal<T>(attempt: impl Future<Output = T>) -> (T, Option<Refusal>) {
    LATEST.scope(RefCell::default(), async { (attempt.await, LATEST.with(RefCell::take)) }).await
}

pub fn note(refusal: Option<Refusal>) {
    let _ = LATEST.try_with(|latest| latest.replace(refusal));
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    xml.split_once(&format!("<{name}>"))?.1.split(['<', '\n']).next()
}

fn text_of<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// Seconds, or a date by the server's own clock.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let date = |name| httpdate::parse_http_date(text_of(headers, name)?).ok();
    let seconds = text_of(headers, "retry-after")?.parse().ok().map(Duration::from_secs);
    seconds.or_else(|| date("retry-after")?.duration_since(date("date").unwrap_or(SystemTime::now())).ok())
}

/// Servers quote the request that they refuse.
fn without_sent_secrets(text: &str, request: &HttpRequest) -> String {
    let headers = ["authorization", "cookie", "x-amz-security-token"];
    let sent = headers.into_iter().filter_map(|name| text_of(request.headers(), name));
    let words = sent.chain(request.uri().query()).flat_map(|it| it.split([' ', ',', ';', '=', '&']));
    words.filter(|it| it.len() >= SHORTEST_SENT_SECRET).fold(text.into(), |text, it| text.replace(it, "***"))
}

impl Refusal {
    fn new(request: &HttpRequest, head: &http::response::Parts, body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body);
        let said = |name| element(&body, name).map(|it| without_sent_secrets(it, request));
        // It becomes part of a host's name.
        let is_region =
            |it: &&str| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let region = text_of(&head.headers, REGION).or(element(&body, "Region")).filter(is_region);
        Self {
            status: head.status,
            code: said("Code").unwrap_or_default(),
            message: said("Message"),
            retry_after: retry_after(&head.headers),
            region: region.map(Into::into),
            advice: None,
        }
    }
}

async fn start_of(body: HttpResponseBody) -> Result<Vec<u8>, HttpError> {
    let (mut pieces, mut start) = (body.bytes_stream(), Vec::new());
    while start.len() < MOST_ERROR_BYTES
        && let Some(piece) = pieces.try_next().await?
    {
        start.extend_from_slice(&piece);
    }
    Ok(start)
}

/// Reads an answer that is not needed, so that its connection can be used again.
pub async fn discard(response: HttpResponse) {
    let _ = start_of(response.into_body()).await;
}

/// object_store takes any XML for a listing, and one without a token for the last page.
fn check_listing(request: &HttpRequest, xml: &str) -> Result<(), Problem> {
    let token = element(xml, "NextContinuationToken").or(element(xml, "NextMarker")).unwrap_or_default();
    let query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let mut asked = query.filter(|(name, _)| name == "continuation-token" || name == "marker");
    let is_cut = element(xml, "IsTruncated").is_some_and(|it| it.trim().eq_ignore_ascii_case("true"));
    let has_token = element(xml, "NextContinuationToken").is_some_and(|it| !it.trim().is_empty());
    let problem = if !["ListBucketResult", "EnumerationResults"].iter().any(|root| xml.contains(root)) {
        "the answer is no listing; check the endpoint"
    } else if (is_cut && !has_token) || asked.any(|(_, asked)| asked == token) {
        "the server cuts its listing short, and gives no token for the rest; name the files one by one"
    } else {
        return Ok(());
    };
    Err(Problem::other(problem))
}

fn is_listing(request: &HttpRequest) -> bool {
    let mut pairs = request.uri().query().unwrap_or_default().split('&');
    pairs.any(|pair| pair == "list-type=2" || pair == "comp=list")
}

/// The length of a part, from `bytes FIRST-LAST/SIZE`.
fn range_length(headers: &HeaderMap) -> Option<u64> {
    let range = text_of(headers, "content-range")?.strip_prefix("bytes ")?.split_once('/')?.0;
    let (first, last) = range.split_once('-')?;
    last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
}

/// The last answer to `request`, decoded and checked. `advice` goes with a refusal.
pub async fn prepare(
    request: &HttpRequest,
    response: HttpResponse,
    advice: Option<String>,
) -> Result<HttpResponse, HttpError> {
    let (mut head, mut body) = response.into_parts();
    let encoding = text_of(&head.headers, "content-encoding").unwrap_or_default().to_lowercase();
    let is_gzip = encoding == "gzip" || encoding == "x-gzip";
    if is_gzip {
        head.headers.remove(header::CONTENT_LENGTH);
        let decoder = (request.method() != Method::HEAD).then(|| MultiGzDecoder::new(Vec::new()));
        body = HttpResponseBody::new(Inflating { body, waiting: Bytes::new(), decoder, has_begun: false });
    }
    if !head.status.is_success() {
        note(Some(Refusal { advice, ..Refusal::new(request, &head, &start_of(body).await?) }));
        return Ok(HttpResponse::from_parts(head, Bytes::new().into()));
    }
    // The ranges of a compressed answer count compressed bytes.
    if request.headers().contains_key(header::RANGE)
        && (head.status != StatusCode::PARTIAL_CONTENT || is_gzip)
    {
        let problem = "the server does not answer range requests; download the store, and use the copy";
        return Err(Problem::new(ErrorKind::Unsupported, problem).into());
    }
    if request.method() == Method::POST || is_listing(request) {
        let bytes = body.bytes().await?;
        let text = String::from_utf8_lossy(&bytes);
        // S3 reports an error under status 200 once it has begun to answer. Azure's deletions go in a batch, whose
        // answer holds theirs.
        if text.contains("<Error>") {
            let inner = text.lines().find_map(|it| it.strip_prefix("HTTP/1.1 ")?.get(..3)?.parse().ok());
            note(Some(Refusal {
                status: inner.unwrap_or(head.status),
                ..Refusal::new(request, &head, &bytes)
            }));
            if inner.is_none() {
                return Err(Problem::other("the server reports an error").into());
            }
        }
        if is_listing(request) {
            check_listing(request, &text)?;
        }
        body = bytes.into();
    }
    let length = range_length(&head.headers).filter(|_| head.status == StatusCode::PARTIAL_CONTENT);
    head.headers.entry(header::CONTENT_LENGTH).or_insert(length.unwrap_or(UNKNOWN_SIZE).into());
    Ok(HttpResponse::from_parts(head, body))
}

/// Undoes `Content-Encoding: gzip` piece by piece.
struct Inflating {
    body: HttpResponseBody,
    waiting: Bytes,
    /// None once the body has ended.
    decoder: Option<MultiGzDecoder<Vec<u8>>>,
    has_begun: bool,
}

impl Body for Inflating {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        let Self { body, waiting, decoder, has_begun } = self.get_mut();
        let Some(active) = decoder else { return Poll::Ready(None) };
        let inflated = loop {
            if waiting.has_remaining() {
                *has_begun = true;
                let piece = waiting.split_to(waiting.len().min(INFLATED_AT_ONCE));
                break active.write_all(&piece).map(|()| std::mem::take(active.get_mut()));
            }
            match ready!(Pin::new(&mut *body).poll_frame(context)) {
                Some(frame) => *waiting = frame?.into_data().unwrap_or_default(),
                None => match decoder.take().filter(|_| *has_begun) {
                    Some(ended) => break ended.finish(),
                    None => return Poll::Ready(None),
                },
            }
        };
        let inflated = inflated.map_err(|cause| HttpError::new(HttpErrorKind::Decode, cause));
        Poll::Ready(Some(inflated.map(|bytes| Frame::data(bytes.into()))))
    }
}
