//! Keeps a run of chat messages in step with a text that grows.

use anyhow::Result;

use super::{Chat, MessageId, Platform, Text};

pub struct Reply<'a, P: Platform> {
    platform: &'a P,
    chat: Chat,
    sent: Vec<(MessageId, P::Page)>,
}

impl<'a, P: Platform> Reply<'a, P> {
    pub fn new(platform: &'a P, chat: Chat) -> Self {
        Self { platform, chat, sent: Vec::new() }
    }

    /// Edits the pages that have changed and sends the new ones. Returns whether there are any.
    pub async fn show(&mut self, markdown: &str) -> Result<bool> {
        let mut pages = P::paginate(Text::Markdown(markdown));
        // Markup that closes can make the text shorter than its draft was.
        for _ in pages.len()..self.sent.len() {
            pages.extend(P::paginate(Text::Plain("…")));
        }
        for (index, page) in pages.into_iter().enumerate() {
            match self.sent.get_mut(index) {
                Some((_, shown)) if *shown == page => {}
                Some(sent) => {
                    *sent = (self.platform.post(&self.chat, Some(sent.0), &page, &[]).await?, page)
                }
                None => {
                    self.sent.push((self.platform.post(&self.chat, None, &page, &[]).await?, page))
                }
            }
        }
        Ok(!self.sent.is_empty())
    }
}
