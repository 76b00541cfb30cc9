//! A neutral reply for a client of text completions.

use crate::chat::{Block, Fault, Reply, StopReason, Usage};
use crate::llm::dialect::encoder::{Writer, unix_time};
use crate::llm::dialect::json::Object;
use crate::llm::dialect::{names, openai, sse};

pub struct ReplyWriter {
    id: String,
    model: String,
    created: u64,
    include_usage: bool,
    is_in_text: bool,
}

impl ReplyWriter {
    pub fn new(model: &str, include_usage: bool) -> Self {
        let (id, model) = (names::mint("cmpl-"), model.to_owned());
        Self { id, model, created: unix_time(), include_usage, is_in_text: false }
    }

    fn write_head(&self, root: &mut Object) {
        root.put("id", &self.id).put("object", "text_completion");
        root.put("created", self.created).put("model", &self.model);
    }

    fn write(&self, root: &mut Object, text: &str, stop: Option<&StopReason>) {
        self.write_head(root);
        let (mut choices, reason) = (root.array("choices"), stop.map(openai::finish_reason));
        let mut choice = choices.object();
        choice.put("index", 0).put("text", text).put("logprobs", ()).put("finish_reason", reason);
    }
}

impl Writer for ReplyWriter {
    fn begin(&mut self, _: &Usage, _: &mut Vec<u8>) {}

    fn open(&mut self, block: Block, _: &mut Vec<u8>) {
        self.is_in_text = block.as_text().is_some();
    }

    fn delta(&mut self, text: &str, out: &mut Vec<u8>) {
        if self.is_in_text {
            sse::write(out, |root| self.write(root, text, None));
        }
    }

    fn close(&mut self, _: Option<String>, _: &mut Vec<u8>) {}

    fn end(&mut self, usage: &Usage, stop: &StopReason, out: &mut Vec<u8>) {
        sse::write(out, |root| self.write(root, "", Some(stop)));
        if self.include_usage {
            sse::write(out, |root| {
                self.write_head(root);
                openai::write_usage(root.raw("choices", "[]"), usage);
            });
        }
        out.extend_from_slice(openai::DONE);
    }

    fn fail(&mut self, fault: &Fault, out: &mut Vec<u8>) {
        sse::write(out, |root| openai::write_error(root, fault));
    }

    fn whole(&mut self, reply: &Reply, root: &mut Object) {
        let text: String = reply.blocks.iter().filter_map(Block::as_text).collect();
        self.write(root, &text, Some(&reply.stop));
        openai::write_usage(root, &reply.usage);
    }
}
