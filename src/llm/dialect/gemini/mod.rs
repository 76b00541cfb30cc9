//! Google's `generateContent`.

mod decode_reply;
mod decode_request;
mod encode_reply;
mod encode_request;
mod envelope;
mod openapi_schema;

use http::StatusCode;

pub use decode_reply::{ReplyReader, peek};
pub use decode_request::{decode_request, head};
pub use encode_reply::ReplyWriter;
pub use encode_request::{encode_count, encode_request};
pub use envelope::has_envelope;

use super::error;
use super::json::Object;
use super::sse;
use crate::chat::Fault;

pub fn write_error(root: &mut Object, status: StatusCode, fault: &Fault) {
    let word = match status.as_u16() {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        408 | 504 => "DEADLINE_EXCEEDED",
        429 => "RESOURCE_EXHAUSTED",
        502 | 503 | 529 => "UNAVAILABLE",
        500.. => "INTERNAL",
        _ => "INVALID_ARGUMENT",
    };
    let mut error = root.object("error");
    error.put("code", status.as_u16()).put("message", &fault.message).put("status", word);
}

/// Once as an event, and once bare as Google sends it, which is all that some of its SDKs notice.
pub fn write_error_event(out: &mut Vec<u8>, fault: &Fault) {
    sse::write(out, |root| write_error(root, error::status(fault), fault));
    write_error(&mut Object::new(out), error::status(fault), fault);
    out.push(b'\n');
}
