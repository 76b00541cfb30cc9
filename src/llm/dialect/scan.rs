//! Checks a JSON object and finds its members, in one pass that builds nothing.
//!
//! A request is mostly prose in strings, which this crosses 64 bytes at a time. serde_json takes
//! several times as long over the same text, and skips values without a limit on their depth.

use std::ops::Range;

use wide::u8x16;

pub const MAX_DEPTH: usize = 128;
const BLOCK: usize = 64;
const LANE: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub enum ScanError {
    TooDeep,
    TooManyMembers,
    /// serde_json can say where and why.
    NotAnObject,
}

#[derive(Default)]
pub struct Size {
    pub values: usize,
    /// Those values that are objects or lists.
    pub containers: usize,
}

/// Where a member lies. The key is a JSON string, with its quotes.
pub struct Member {
    pub key: Range<usize>,
    pub value: Range<usize>,
}

/// The object's own members, of which there may be `most`, and how much it holds in all.
/// `visit` sees the members at every depth.
pub fn members(
    json: &[u8],
    most: usize,
    visit: impl FnMut(&Member),
) -> Result<(Vec<Member>, Size), ScanError> {
    require(simdutf8::basic::from_utf8(json).is_ok())?;
    let (mut scanner, mut members) =
        (Scanner { json, at: 0, size: Size::default(), visit }, Vec::with_capacity(8));
    require(scanner.take(b'{'))?;
    scanner.list(b'}', |scanner| {
        if members.len() == most {
            return Err(ScanError::TooManyMembers);
        }
        scanner.member(1).map(|member| members.push(member))
    })?;
    require(scanner.peek().is_none())?;
    Ok((members, scanner.size))
}

fn require(holds: bool) -> Result<(), ScanError> {
    if holds { Ok(()) } else { Err(ScanError::NotAnObject) }
}

struct Scanner<'a, V> {
    json: &'a [u8],
    at: usize,
    size: Size,
    visit: V,
}

impl<'a, V: FnMut(&Member)> Scanner<'a, V> {
    fn rest(&self) -> &'a [u8] {
        self.json.get(self.at..).unwrap_or_default()
    }

    /// Moves on to the next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.json.get(self.at) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                other => return other.copied(),
            }
        }
    }

    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn take_any(&mut self, bytes: &[u8]) -> bool {
        let found = self.rest().first().is_some_and(|byte| bytes.contains(byte));
        self.at += usize::from(found);
        found
    }

    /// The items after an opening bracket, and the closing one.
    fn list(
        &mut self,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), ScanError>,
    ) -> Result<(), ScanError> {
        self.size.containers += 1;
        if self.take(close) {
            return Ok(());
        }
        self.size.values += 1;
        item(self)?;
        while self.take(b',') {
            self.size.values += 1;
            item(self)?;
        }
        require(self.take(close))
    }

    fn member(&mut self, depth: usize) -> Result<Member, ScanError> {
        require(self.take(b'"'))?;
        let start = self.at - 1;
        self.at += closing_quote(self.rest()).ok_or(ScanError::NotAnObject)? + 1;
        let key = start..self.at;
        require(self.take(b':'))?;
        let member = Member { key, value: self.value(depth)? };
        (self.visit)(&member);
        Ok(member)
    }

    fn value(&mut self, depth: usize) -> Result<Range<usize>, ScanError> {
        self.peek();
        let (start, rest) = (self.at, self.rest());
        self.at += 1;
        match rest {
            [b'"', text @ ..] => self.at += closing_quote(text).ok_or(ScanError::NotAnObject)? + 1,
            [b'{' | b'[', ..] if depth == MAX_DEPTH => return Err(ScanError::TooDeep),
            [b'{', ..] => self.list(b'}', |scanner| scanner.member(depth + 1).map(drop))?,
            [b'[', ..] => self.list(b']', |scanner| scanner.value(depth + 1).map(drop))?,
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => self.at += 3,
            [b'f', b'a', b'l', b's', b'e', ..] => self.at += 4,
            _ => {
                self.at = start;
                self.number()?;
            }
        }
        Ok(start..self.at)
    }

    fn number(&mut self) -> Result<(), ScanError> {
        self.take_any(b"-");
        if !self.take_any(b"0") {
            self.digits()?;
        }
        if self.take_any(b".") {
            self.digits()?;
        }
        if self.take_any(b"eE") {
            self.take_any(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), ScanError> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        require(count > 0)
    }
}

/// Where a well-formed string ends, given the text after its opening quote.
#[inline]
fn closing_quote(text: &[u8]) -> Option<usize> {
    // Keys and most values are short.
    let first = text.first_chunk().map(|lane| stops_in_lane(lane).trailing_zeros() as usize);
    first.filter(|at| *at < LANE && text.get(*at) == Some(&b'"')).or_else(|| distant_quote(text))
}

fn distant_quote(text: &[u8]) -> Option<usize> {
    let (mut start, mut escaped) = (0, 0_u64);
    loop {
        let rest = text.get(start..)?;
        let mut stops = match rest.first_chunk() {
            Some(block) => stops_in(block),
            // A string that does not close runs into these zeros, and is refused there.
            None => {
                let mut block = [0; BLOCK];
                block.get_mut(..rest.len())?.copy_from_slice(rest);
                stops_in(&block)
            }
        };
        stops &= !std::mem::take(&mut escaped);
        while stops != 0 {
            let at = stops.trailing_zeros() as usize;
            match rest.get(at..)? {
                [b'\\', b'"' | b'\\' | b'n' | b't' | b'r' | b'/' | b'b' | b'f', ..] => {}
                [b'\\', b'u', a, b, c, d, ..]
                    if [a, b, c, d].iter().all(|x| x.is_ascii_hexdigit()) => {}
                [b'"', ..] => return Some(start + at),
                _ => return None,
            }
            stops &= !(0b11 << at);
            escaped = u64::from(at == BLOCK - 1);
        }
        start += BLOCK;
    }
}

/// A bit for each quote, backslash and control character.
#[inline(always)]
fn stops_in(block: &[u8; BLOCK]) -> u64 {
    let lanes = block.as_chunks().0.iter().rev();
    lanes.fold(0, |stops, lane| stops << LANE | u64::from(stops_in_lane(lane)))
}

#[inline(always)]
fn stops_in_lane(lane: &[u8; LANE]) -> u32 {
    let lane = u8x16::from_array(*lane);
    let control = lane.min(u8x16::splat(0x1F)).simd_eq(lane);
    (control | lane.simd_eq(u8x16::splat(b'"')) | lane.simd_eq(u8x16::splat(b'\\'))).to_bitmask()
}

/// How many bytes at the start of `text` are sure to stand in a JSON string as they are.
pub fn plain_length(text: &[u8]) -> usize {
    let lanes = text.as_chunks().0;
    let stop = lanes.iter().map(stops_in_lane).enumerate().find(|(_, stops)| *stops != 0);
    stop.map_or(lanes.len() * LANE, |(lane, stops)| lane * LANE + stops.trailing_zeros() as usize)
}

/// Panics unless serde_json judges `json` as we do, and finds the same members.
#[cfg(any(test, fuzzing))]
pub fn assert_agrees(json: &[u8]) {
    let theirs = serde_json::from_slice::<&serde_json::value::RawValue>(json).ok();
    let shown = String::from_utf8_lossy(json);
    match members(json, usize::MAX, |_| {}) {
        Ok((members, _)) => {
            assert!(theirs.is_some(), "{shown}");
            let span = |span: &Range<usize>| json[span.clone()].to_vec();
            let parts = members.iter().map(|it| [span(&it.key), span(&it.value)].join(&b':'));
            let again = [b"{", &parts.collect::<Vec<_>>().join(&b',')[..], b"}"].concat();
            let tree = |json| serde_json::from_slice::<serde_json::Value>(json).ok();
            assert_eq!(tree(&again), tree(json));
        }
        Err(ScanError::NotAnObject) => {
            assert!(!theirs.is_some_and(|it| it.get().starts_with('{')), "{shown}");
        }
        Err(_) => assert!(json.len() > MAX_DEPTH),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_byte_changed_or_cut_is_judged_as_serde_json_judges_it() {
        let json = r#" {"a":[-0.5e+10,12,true,false,null,{},[ ]], "é\n" : {"b":"\u00e9\/"}} "#;
        for at in 0..json.len() {
            assert_agrees(&json.as_bytes()[..at]);
            for byte in 0..=u8::MAX {
                let mut changed = json.as_bytes().to_vec();
                changed[at] = byte;
                assert_agrees(&changed);
            }
        }
    }

    #[test]
    fn an_escape_is_read_wherever_it_falls_in_a_block() {
        let pieces =
            [r"\\", r#"\""#, r"\", r"\u12aF", r"\u12", r"\x", r"\n", "n", "\"", "\n", "蟹", ""];
        for padding in (0..=2 * BLOCK).map(|length| "x".repeat(length)) {
            for (first, second) in pieces.iter().flat_map(|a| pieces.map(|b| (a, b))) {
                assert_agrees(format!(r#"{{"a":"{padding}{first}{second}","b":1}}"#).as_bytes());
            }
        }
    }

    #[test]
    fn depth_and_width_are_limited() {
        let nested = |n| format!(r#"{{"a":{}{},"b":1}}"#, "[".repeat(n), "]".repeat(n));
        let problem = |json: String, most| members(json.as_bytes(), most, |_| {}).err();
        assert_eq!(problem(nested(MAX_DEPTH - 1), 2), None);
        assert_eq!(problem(nested(MAX_DEPTH), 2), Some(ScanError::TooDeep));
        assert_eq!(problem(nested(1), 1), Some(ScanError::TooManyMembers));
    }
}
