//! The terminal module.

pub fn clean(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "")
}
