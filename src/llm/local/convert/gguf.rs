//! Writes the header of a GGUF file (version 3), so that its tensors can be streamed after it.

use llama_cpp_sys_2::{self as sys, ggml_type, gguf_type};

/// The header and every tensor are padded to a multiple of this.
pub const ALIGNMENT: usize = 32;

#[derive(Default)]
pub struct Header {
    fields: Vec<u8>,
    field_count: u64,
    tensors: Vec<u8>,
    tensor_count: u64,
    data_length: usize,
}

pub trait Value {
    const TYPE: gguf_type;
    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($number:ty = $name:ident),*) => {$(
        impl Value for $number {
            const TYPE: gguf_type = sys::$name;
            fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }
        }
    )*};
}

numbers!(
    u32 = GGUF_TYPE_UINT32,
    i32 = GGUF_TYPE_INT32,
    u64 = GGUF_TYPE_UINT64,
    f32 = GGUF_TYPE_FLOAT32
);

impl Value for bool {
    const TYPE: gguf_type = sys::GGUF_TYPE_BOOL;
    fn write(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}

impl Value for &str {
    const TYPE: gguf_type = sys::GGUF_TYPE_STRING;
    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u64).write(out);
        out.extend_from_slice(self.as_bytes());
    }
}

impl<T: Value> Value for Vec<T> {
    const TYPE: gguf_type = sys::GGUF_TYPE_ARRAY;
    fn write(&self, out: &mut Vec<u8>) {
        T::TYPE.write(out);
        (self.len() as u64).write(out);
        self.iter().for_each(|item| item.write(out));
    }
}

impl Header {
    pub fn set<T: Value>(&mut self, key: &str, value: T) {
        key.write(&mut self.fields);
        T::TYPE.write(&mut self.fields);
        value.write(&mut self.fields);
        self.field_count += 1;
    }

    /// Announces the next tensor. `shape` lists the slowest dimension first, as PyTorch does.
    pub fn tensor(&mut self, name: &str, shape: &[usize], kind: ggml_type, bytes: usize) {
        let out = &mut self.tensors;
        name.write(out);
        (shape.len() as u32).write(out);
        shape.iter().rev().for_each(|&length| (length as u64).write(out));
        kind.write(out);
        (self.data_length as u64).write(out);
        self.data_length += bytes.next_multiple_of(ALIGNMENT);
        self.tensor_count += 1;
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let mut out = b"GGUF".to_vec();
        3_u32.write(&mut out);
        self.tensor_count.write(&mut out);
        self.field_count.write(&mut out);
        out.extend(self.fields);
        out.extend(self.tensors);
        out.resize(out.len().next_multiple_of(ALIGNMENT), 0);
        out
    }
}
