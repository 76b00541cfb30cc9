//! Finds, and can replace, the `model` field of a multipart form. The rest is left as it came.

use std::ops::Range;

use bytes::Bytes;
use memchr::memmem;

use crate::chat::Fault;

pub struct Form {
    body: Bytes,
    model: String,
    span: Range<usize>,
}

impl Form {
    pub fn parse(content_type: &str, body: Bytes) -> Result<Self, Fault> {
        let boundary = parameter(content_type, "boundary")
            .filter(|boundary| !boundary.is_empty())
            .ok_or_else(|| Fault::invalid("send this request as multipart/form-data"))?;
        let mut found = None;
        for (headers, span) in parts(&body, boundary)? {
            if field_name(&headers) == Some("model") && found.replace(span).is_some() {
                return Err(Fault::invalid("the form has more than one `model` field"));
            }
        }
        let span = found.ok_or_else(|| Fault::invalid("the form has no `model` field"))?;
        let model =
            String::from_utf8_lossy(body.get(span.clone()).unwrap_or_default()).into_owned();
        Ok(Self { body, model, span })
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    pub fn with_model(&self, model: &str) -> Bytes {
        if model == self.model {
            return self.body.clone();
        }
        let (before, after) =
            (self.body.slice(..self.span.start), self.body.slice(self.span.end..));
        [&before, model.as_bytes(), &after].concat().into()
    }
}

/// Each part's headers, and where its content lies.
fn parts(body: &[u8], boundary: &str) -> Result<Vec<(String, Range<usize>)>, Fault> {
    let broken = || Fault::invalid("the multipart body is malformed or cut short");
    let rest = |at: usize| body.get(at..).unwrap_or_default();
    let opening = format!("--{boundary}");
    let delimiter = format!("\r\n{opening}");
    let mut at = memmem::find(body, opening.as_bytes()).ok_or_else(broken)? + opening.len();
    let mut parts = Vec::new();
    while !rest(at).starts_with(b"--") {
        let length = memmem::find(rest(at), delimiter.as_bytes()).ok_or_else(broken)?;
        let part = rest(at).get(..length).ok_or_else(broken)?;
        let headers = memmem::find(part, b"\r\n\r\n").and_then(|end| part.get(..end + 4));
        let headers = headers.ok_or_else(broken)?;
        parts
            .push((String::from_utf8_lossy(headers).into_owned(), at + headers.len()..at + length));
        at += length + delimiter.len();
    }
    Ok(parts)
}

fn field_name(headers: &str) -> Option<&str> {
    let mut lines = headers.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = lines.find(|(name, _)| name.eq_ignore_ascii_case("content-disposition"))?;
    parameter(value, "name")
}

/// The value of `name=value` or `name="value"` among a header's parameters.
fn parameter<'a>(header: &'a str, wanted: &str) -> Option<&'a str> {
    let mut quoted = false;
    let is_separator = |c: char| {
        quoted ^= c == '"';
        c == ';' && !quoted
    };
    let mut parameters = header.split(is_separator).filter_map(|it| it.split_once('='));
    let (_, value) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
    Some(value.trim().trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TYPE: &str = "multipart/form-data; boundary=\"b\"";
    const FORM: &str = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"model\"\r\n\r\n\
        name=\"model\"\r\n--b\r\ncontent-disposition: form-data; name=model\r\n\r\nears\r\n--b--\r\n";

    #[test]
    fn only_the_model_field_is_replaced() {
        let form = Form::parse(TYPE, FORM.into()).unwrap();
        assert_eq!(form.model(), "ears");
        assert_eq!(form.with_model("whisper-1"), FORM.replace("ears", "whisper-1"));
    }

    #[test]
    fn a_quoted_file_name_is_not_read_as_parameters() {
        let form = FORM
            .replace(r#"name="file"; filename="model""#, r#"filename="a;name=model"; name=file"#);
        assert_eq!(Form::parse(TYPE, form.into()).unwrap().model(), "ears");
    }

    #[test]
    fn a_form_cut_anywhere_before_its_end_is_refused() {
        for end in 0..FORM.len() - 2 {
            assert!(Form::parse(TYPE, FORM[..end].into()).is_err(), "cut at {end}");
        }
    }
}
