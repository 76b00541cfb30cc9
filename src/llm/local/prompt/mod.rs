//! The text that a model reads and writes: a request rendered with its chat template, the grammar
//! that holds its answer, and the parser that turns the answer into events. It needs no weights.

mod arguments;
mod builtin;
mod coaching;
mod grammar;
mod guard;
mod history;
mod json;
mod keywords;
mod parser;
mod rules;
mod shape;
pub mod syntax;
mod template;
#[cfg(test)]
mod tests;

pub use grammar::Grammar;
pub use guard::Guard;
#[cfg(feature = "local")]
pub use guard::PICTURE;
pub use parser::Parser;
#[cfg(feature = "local")]
pub use template::Prompt;
#[cfg(any(test, feature = "local"))]
pub use template::Template;
