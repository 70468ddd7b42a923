//! Files, HTTP and hashes, as reqsign asks for them.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use object_store::ClientOptions;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, Error, FileRead, HttpSend, Result, StaticEnv};
use ring::{digest, hmac};

use crate::store::remote::transport::http_client;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug)]
struct Files;

#[derive(Debug)]
struct Http {
    options: ClientOptions,
    /// `AWS_ENDPOINT_URL_SSO_OIDC`, which reqsign does not read.
    oidc_endpoint: Option<String>,
}

#[derive(Debug)]
struct Hashes;

/// A context in which `variables` are the environment.
pub fn context(variables: HashMap<String, String>, options: &ClientOptions) -> Context {
    let oidc_endpoint = variables.get("AWS_ENDPOINT_URL_SSO_OIDC").cloned();
    Context::new()
        .with_env(StaticEnv { home_dir: std::env::home_dir(), envs: variables })
        .with_file_read(Files)
        .with_http_send(Http { options: options.clone(), oidc_endpoint })
        .with_crypto(Hashes)
}

impl FileRead for Files {
    /// It never waits, so that settings can be read outside the runtime.
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        std::fs::read(path)
            .map_err(|it| Error::unexpected(format!("cannot read {path}: {it}")).with_source(it))
    }
}

impl Http {
    async fn send(&self, request: http::Request<Bytes>) -> reqwest::Result<http::Response<Bytes>> {
        let (head, body) = request.into_parts();
        let is_oidc = head.uri.host().is_some_and(|it| it.starts_with("oidc."));
        let url = match self.oidc_endpoint.as_ref().filter(|_| is_oidc) {
            Some(endpoint) => format!("{}{}", endpoint.trim_end_matches('/'), head.uri.path()),
            None => head.uri.to_string(),
        };
        let mut client = http_client(&self.options)?.timeout(PATIENCE);
        // A proxy would read the token of a container, whose service is on this machine.
        if url.starts_with("http:") {
            client = client.no_proxy();
        }
        let answer =
            client.build()?.request(head.method, url).headers(head.headers).body(body).send().await?;
        let (head, body) = http::Response::from(answer).into_parts();
        Ok(http::Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}

impl HttpSend for Http {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let failed = |it: reqwest::Error| Error::unexpected(it.without_url().to_string()).set_retryable(true);
        self.send(request).await.map_err(failed)
    }
}

fn sized<const N: usize>(hash: impl AsRef<[u8]>) -> Result<[u8; N]> {
    hash.as_ref().try_into().map_err(|_| Error::unexpected("a hash has the wrong length"))
}

impl CryptoProvider for Hashes {
    /// It names the files of the SSO cache.
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}
