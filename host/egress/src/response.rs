//! What the sandbox gets back: the host's response with no secret in it, or a refusal.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use async_compression::tokio::bufread::GzipDecoder;
use dsh_base::{Fault, FaultKind, Result};
use futures_util::TryStreamExt;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue};
use http::{Response, StatusCode, Version};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Bytes, Frame, Incoming, SizeHint};
use hyper::ext::ReasonPhrase;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::BUFFER;
use crate::scrub::Scrubber;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn refusal(Fault { kind, message, .. }: Fault) -> Response<Body> {
    let mut response =
        Response::new(Full::from(message + "\n").map_err(|never| match never {}).boxed_unsync());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    *response.status_mut() = match kind {
        FaultKind::Denied => {
            response.extensions_mut().insert(ReasonPhrase::from_static(b"Refused by dsh"));
            StatusCode::FORBIDDEN
        }
        FaultKind::Invalid => StatusCode::BAD_REQUEST,
        FaultKind::Conflict => StatusCode::MISDIRECTED_REQUEST,
        _ => StatusCode::BAD_GATEWAY,
    };
    response
}

/// A host may compress though it was asked not to. Then the body is unpacked, or else not passed on.
pub fn scrubbed(response: Response<Incoming>, scrubber: Scrubber) -> Result<Response<Body>> {
    let (mut head, body) = response.into_parts();
    let mut body = body.map_err(io::Error::other).boxed_unsync();
    head.version = Version::HTTP_11;
    if scrubber.is_empty() {
        return Ok(Response::from_parts(head, body));
    }
    head.extensions.remove::<ReasonPhrase>();
    scrub_headers(&mut head.headers, &scrubber);
    let encodings: Vec<_> =
        head.headers.get_all(CONTENT_ENCODING).iter().map(|it| it.as_bytes().to_ascii_lowercase()).collect();
    match &*encodings.concat() {
        _ if body.is_end_stream() => return Ok(Response::from_parts(head, body)),
        b"" | b"identity" | b"none" => {}
        b"gzip" | b"x-gzip" => {
            head.headers.remove(CONTENT_ENCODING);
            head.headers.remove(CONTENT_LENGTH);
            let mut plain = GzipDecoder::new(StreamReader::new(body.into_data_stream()));
            plain.multiple_members(true);
            body = StreamBody::new(ReaderStream::with_capacity(plain, BUFFER).map_ok(Frame::data))
                .boxed_unsync();
        }
        _ => {
            return Err(Fault::unsupported(
                "The host's response has an encoding other than gzip, in which dsh cannot look for its secret.",
            ));
        }
    }
    Ok(Response::from_parts(
        head,
        Scrubbed { body, scrubber, trailers: None, has_ended: false }.boxed_unsync(),
    ))
}

fn scrub_headers(headers: &mut HeaderMap, scrubber: &Scrubber) {
    let telling: Vec<_> = headers.keys().filter(|name| scrubber.is_in_name(name.as_str())).cloned().collect();
    telling.iter().for_each(|name| drop(headers.remove(name)));
    for value in headers.values_mut() {
        if let Some(scrubbed) = scrubber.apply(value.as_bytes()) {
            *value = HeaderValue::from_bytes(&scrubbed).unwrap_or(HeaderValue::from_static("*"));
        }
    }
}

struct Scrubbed {
    body: Body,
    scrubber: Scrubber,
    trailers: Option<HeaderMap>,
    has_ended: bool,
}

impl hyper::body::Body for Scrubbed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while !self.has_ended {
            let data =
                match ready!(Pin::new(&mut self.body).poll_frame(context)).transpose()?.map(Frame::into_data)
                {
                    Some(Ok(data)) => self.scrubber.push(data),
                    last => {
                        self.trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                        self.has_ended = true;
                        self.scrubber.finish()
                    }
                };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        let mut trailers = self.trailers.take();
        trailers.iter_mut().for_each(|trailers| scrub_headers(trailers, &self.scrubber));
        Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
