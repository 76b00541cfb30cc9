//! What the router must know of a request in any format before it is decoded.

#[derive(Clone, Copy)]
pub struct Head {
    pub stream: bool,
    /// The caps on a reply's tokens. The first wins where the request is translated.
    pub caps: [Option<i64>; 2],
    /// How many replies are asked for.
    pub choices: u32,
    /// A text to continue as it stands, not a conversation.
    pub is_raw: bool,
    /// It asks for no reply, only that the model be loaded or unloaded.
    pub only_loads: bool,
    /// Whether it brings in more than its bytes show, where reading its head has told.
    pub reads_more: Option<bool>,
}

impl Head {
    pub const PLAIN: Self = Self {
        stream: false,
        caps: [None; 2],
        choices: 1,
        is_raw: false,
        only_loads: false,
        reads_more: None,
    };

    /// Local servers read -1 as no cap.
    pub fn max_tokens(&self) -> Option<u32> {
        let [cap, other] = self.caps;
        cap.or(other).and_then(|cap| cap.try_into().ok())
    }

    /// The cap that holds whichever of the two a provider reads. Some read 0 as no cap.
    pub fn largest_cap(&self) -> Option<u32> {
        let [cap, other] = self.caps;
        cap.max(other)
            .filter(|_| self.caps.iter().flatten().all(|cap| *cap > 0))
            .and_then(|cap| cap.try_into().ok())
    }
}
