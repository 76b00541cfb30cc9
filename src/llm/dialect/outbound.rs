//! Writes a fitted request in its target's dialect.

use bytes::Bytes;

use super::assembler::Assembler;
use super::estimate::Meter;
use super::fit::FittedRequest;
use super::{Decoder, Dialect, Target, anthropic, bedrock, gemini, json, openai, responses};
use crate::chat::{Fault, Request};

impl Target {
    /// The body that asks this target for `request`, and the decoder of its reply.
    pub fn encode(&self, request: &Request, stream: bool) -> Result<(Bytes, Decoder), Fault> {
        Ok(encode(&FittedRequest::new(request, self, false)?, stream))
    }
}

pub fn encode(fitted: &FittedRequest, stream: bool) -> (Bytes, Decoder) {
    let dialect = fitted.target.dialect;
    let body = json::document(|root| match dialect {
        Dialect::Chat => openai::encode_request(root, fitted, stream),
        Dialect::Messages => anthropic::encode_request(root, fitted, stream),
        Dialect::Responses => responses::encode_request(root, fitted, stream),
        Dialect::Gemini => gemini::encode_request(root, fitted),
        Dialect::Converse => bedrock::encode_request(root, fitted),
    });
    let decoder = decoder(fitted, &body);
    (body, decoder)
}

/// For the reply to `body`.
pub fn decoder(fitted: &FittedRequest, body: &Bytes) -> Decoder {
    let renamed = fitted.tools.iter().filter(|offered| offered.name != offered.tool.name);
    let aliases = renamed.map(|offered| (offered.name.to_string(), offered.tool.name.clone()));
    let reply = Assembler::new(Meter::new(body.clone()), aliases.collect(), &fitted.unsent_stops);
    Decoder::new(fitted.target.dialect, reply)
}
