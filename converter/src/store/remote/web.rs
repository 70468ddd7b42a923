//! Requests to web servers: redirects, cookies, and logins that send the client to another host and back.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cookie_store::CookieStore;
use http::{HeaderValue, StatusCode, header};
use object_store::client::{HttpError, HttpRequest, HttpResponse};
use url::Url;

use super::answer;
use super::failure::Problem;
use super::keyring::Keyring;
use super::transport::{Connection, MOST_REDIRECTS, endless_redirects, redirect_target, redirected, url_of};
use crate::lock;

/// What servers have told us of our logins. All URLs of one command share it, so that one login serves them all.
#[derive(Default)]
pub struct Session {
    cookies: Mutex<CookieStore>,
    /// Held during a login. Two at once would overwrite each other's cookies.
    turn: tokio::sync::Mutex<()>,
    logins: AtomicU64,
    /// What a login host has refused is not sent to it again, as repeated failures lock an account.
    refused: Mutex<HashSet<(url::Origin, HeaderValue)>>,
}

/// Makes the requests below one URL.
pub struct WebLogin {
    session: Arc<Session>,
    keyring: Keyring,
    /// The length of the path that is sent as it was typed.
    typed_length: usize,
    /// Set if the server redirects each request anew, so that waiting for another's login gains nothing.
    gives_no_cookie: AtomicBool,
}

impl WebLogin {
    pub fn new(root: &Url, keyring: Keyring, session: Arc<Session>) -> Self {
        let typed_length = if root.query().is_some() { root.path().len() } else { 0 };
        Self { session, keyring, typed_length, gives_no_cookie: AtomicBool::new(false) }
    }

    /// S3 reads a bare `+` as a space. A signature in the query covers the path as it is spelled, so that part stays.
    fn escaped(&self, mut url: Url) -> Url {
        let (typed, key) = url.path().split_at_checked(self.typed_length).unwrap_or((url.path(), ""));
        let path = format!("{typed}{}", key.replace('+', "%2B"));
        url.set_path(&path);
        url
    }

    fn with_cookies(&self, mut request: HttpRequest, url: &Url) -> HttpRequest {
        let cookies = lock(&self.session.cookies);
        let pairs: Vec<_> =
            cookies.get_request_values(url).map(|(name, it)| format!("{name}={it}")).collect();
        if let Some(value) = HeaderValue::try_from(pairs.join("; ")).ok().filter(|it| !it.is_empty()) {
            request.headers_mut().insert(header::COOKIE, value);
        }
        request
    }

    /// Tells whether the answer has set any cookie.
    fn keep_cookies(&self, response: &HttpResponse, url: &Url) -> bool {
        let texts = response.headers().get_all(header::SET_COOKIE).iter().filter_map(|it| it.to_str().ok());
        texts.filter(|text| lock(&self.session.cookies).parse(text, url).is_ok()).count() > 0
    }

    /// Follows `first` through redirects and logins, to its last answer.
    pub async fn call(
        &self,
        connection: &Connection,
        mut first: HttpRequest,
    ) -> Result<HttpResponse, HttpError> {
        first.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let (session, start) = (&*self.session, self.escaped(url_of(&first)?));
        let logins_before = session.logins.load(Ordering::Acquire);
        let (mut url, mut refused) = (start.clone(), HashSet::new());
        let (mut turn, mut has_waited, mut has_cookie) = (None, false, false);
        for _ in 0..=MOST_REDIRECTS {
            let (origin, known) = (url.origin(), self.keyring.authorizations(&url));
            let is_login_host = origin != start.origin() && !known.is_empty();
            if is_login_host && !has_waited && !self.gives_no_cookie.load(Ordering::Relaxed) {
                let own_turn = session.turn.lock().await;
                has_waited = true;
                if session.logins.load(Ordering::Acquire) != logins_before {
                    url = start.clone();
                    continue;
                }
                turn = Some(own_turn).filter(|_| !self.gives_no_cookie.load(Ordering::Relaxed));
            }
            let mut untried = known.iter().map(|it| (origin.clone(), it.clone())).collect::<Vec<_>>();
            untried.retain(|it| !refused.contains(it) && !lock(&session.refused).contains(it));
            let mut request = self.with_cookies(redirected(&first, &url)?, &url);
            if let Some((_, value)) = untried.first() {
                request.headers_mut().insert(header::AUTHORIZATION, value.clone());
            }
            let response = connection.exchange(request.clone()).await?;
            has_cookie |= self.keep_cookies(&response, &url);
            if let Some(target) = redirect_target(&url, &response)? {
                answer::discard(response).await;
                url = target;
                continue;
            }
            let status = response.status();
            if let Some(sent) = untried.first().filter(|_| status == StatusCode::UNAUTHORIZED) {
                refused.insert(sent.clone());
                lock(&session.refused).extend(is_login_host.then(|| sent.clone()));
                // Without its expired token, a request may be sent on to a host whose password we have.
                if untried.len() > 1 || sent.1.as_bytes().starts_with(b"Bearer") {
                    answer::discard(response).await;
                    continue;
                }
            }
            if turn.is_some() && !matches!(status.as_u16(), 401 | 429 | 500..) {
                session.logins.fetch_add(u64::from(has_cookie), Ordering::Release);
                self.gives_no_cookie.store(!has_cookie, Ordering::Relaxed);
            }
            drop(turn);
            let host = url.host_str().unwrap_or_default();
            // A login that ends on a page of its own must not read as an absent object, nor the page as its content.
            let is_dead_end = match status {
                StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => is_login_host,
                StatusCode::OK => origin != start.origin() && is_web_page(&response),
                _ => false,
            };
            if is_dead_end && name_of(&url) != name_of(&start) {
                let advice = self.keyring.advice(&url);
                return Err(Problem::other(format!(
                    "the server redirects to a web page at {host}; {advice}"
                ))
                .into());
            }
            let wants_login = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
            return answer::prepare(&request, response, wants_login.then(|| self.keyring.advice(&url))).await;
        }
        Err(endless_redirects().into())
    }
}

fn name_of(url: &Url) -> &str {
    url.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

fn is_web_page(response: &HttpResponse) -> bool {
    response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/html"))
}
