//! One tensor, quantised a row at a time.

use std::io::Write;

use anyhow::{Result, ensure};
use llama_cpp_sys_2 as sys;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::gguf::ALIGNMENT;
use super::settings::Settings;

/// Q8_0 stores each run of this many weights in `Q8_BLOCK_BYTES`.
const Q8_BLOCK: usize = 32;
const Q8_BLOCK_BYTES: usize = 34;

pub struct Tensor<'a> {
    pub name: String,
    pub view: TensorView<'a>,
    rows: usize,
    columns: usize,
    /// The rows of one attention head, in a tensor that RoPE applies to.
    head: Option<usize>,
}

impl<'a> Tensor<'a> {
    pub fn new(name: String, view: TensorView<'a>, llama: Option<&Settings>) -> Result<Self> {
        let shape = view.shape();
        ensure!(
            (1..=4).contains(&shape.len()) && !shape.contains(&0),
            "the tensor {name} has the shape {shape:?}"
        );
        let columns = shape[shape.len() - 1];
        let rows = shape.iter().product::<usize>() / columns;
        let dtype = view.dtype();
        ensure!(
            matches!(dtype, Dtype::BF16 | Dtype::F16 | Dtype::F32),
            "the tensor {name} holds {dtype:?}"
        );
        let heads = match name.rsplit('.').nth(1) {
            Some("attn_q") => llama.map(|it| it.num_attention_heads as usize),
            Some("attn_k") => llama.map(|it| it.key_value_heads() as usize),
            _ => None,
        };
        ensure!(
            heads.is_none_or(|heads| rows % (2 * heads) == 0),
            "the tensor {name} does not fit its heads"
        );
        Ok(Self { name, view, rows, columns, head: heads.map(|heads| rows / heads) })
    }

    fn is_quantised(&self) -> bool {
        // llama.cpp adds the first two to a token as they are, and convolves with the third.
        let stays_exact = ["position_embd", "token_types", "patch_embd"];
        self.rows > 1
            && self.columns.is_multiple_of(Q8_BLOCK)
            && !stays_exact.iter().any(|part| self.name.contains(part))
    }

    pub fn kind(&self) -> sys::ggml_type {
        if self.is_quantised() { sys::GGML_TYPE_Q8_0 } else { sys::GGML_TYPE_F32 }
    }

    pub fn bytes(&self) -> usize {
        let weights = self.rows * self.columns;
        if self.is_quantised() { weights / Q8_BLOCK * Q8_BLOCK_BYTES } else { weights * 4 }
    }

    pub fn write(&self, out: &mut impl Write) -> Result<()> {
        let rows: Vec<&[u8]> =
            self.view.data().chunks_exact(self.view.data().len() / self.rows).collect();
        let mut floats = vec![0.0; self.columns];
        let mut halves = vec![0; self.columns];
        let mut packed = vec![0_u8; self.bytes() / self.rows];
        for row in 0..self.rows {
            // PyTorch rotates a head's first half against its second; ggml rotates neighbours.
            let source = self
                .head
                .map_or(row, |head| row - row % head + row % 2 * head / 2 + row % head / 2);
            widen(self.view.dtype(), rows[source], &mut halves, &mut floats);
            let (floats, packed_row) = (floats.as_ptr(), packed.as_mut_ptr().cast());
            // SAFETY: the buffers hold one row each, and a quantised row is a whole number of blocks.
            unsafe {
                sys::ggml_quantize_chunk(
                    self.kind(),
                    floats,
                    packed_row,
                    0,
                    1,
                    self.columns as i64,
                    std::ptr::null(),
                );
            }
            out.write_all(&packed)?;
        }
        Ok(out.write_all(&vec![0; self.bytes().next_multiple_of(ALIGNMENT) - self.bytes()])?)
    }
}

pub fn floats(view: &TensorView) -> Vec<f32> {
    let count = view.shape().iter().product();
    let mut floats = vec![0.0; count];
    widen(view.dtype(), view.data(), &mut vec![0; count], &mut floats);
    floats
}

/// Reads one row of weights into `floats`, by way of `halves`, because the file need not be aligned.
fn widen(dtype: Dtype, row: &[u8], halves: &mut [u16], floats: &mut [f32]) {
    let count = floats.len();
    assert!(halves.len() == count && row.len() * 8 == count * dtype.bitsize());
    let floats = floats.as_mut_ptr();
    // SAFETY: the lengths agree, as just checked, and every bit pattern is a number.
    unsafe {
        if dtype == Dtype::F32 {
            return row.as_ptr().copy_to_nonoverlapping(floats.cast(), row.len());
        }
        row.as_ptr().copy_to_nonoverlapping(halves.as_mut_ptr().cast(), row.len());
        match dtype {
            Dtype::BF16 => sys::ggml_bf16_to_fp32_row(halves.as_ptr().cast(), floats, count as i64),
            _ => sys::ggml_fp16_to_fp32_row(halves.as_ptr(), floats, count as i64),
        }
    }
}
