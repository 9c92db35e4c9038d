//! The HUD's picture in the format of a swapchain.

use ash::vk::{ColorSpaceKHR, Format};
use stallscope_gpu_channel::Picture;

/// The signal of HDR10 for the white of paper, 203 cd/m².
const HDR10_WHITE: f32 = 0.58;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// One word, with the shift and the bits of red, green, blue and alpha.
    Packed {
        bytes: usize,
        channels: [(u32, u32); 4],
    },
    HalfFloats,
}

/// How a swapchain stores a colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Encoding {
    layout: Layout,
    space: ColorSpaceKHR,
}

/// `value` lies between 0 and 1. What is too small for a normal number is 0.
fn half_float(value: f32) -> u64 {
    u64::from(
        (value.to_bits() >> 13).checked_sub((127 - 15) << 10).filter(|bits| *bits >= 1 << 10).unwrap_or(0),
    )
}

impl Encoding {
    pub(super) fn new(format: Format, space: ColorSpaceKHR) -> Option<Self> {
        let packed = |bytes, channels| Layout::Packed { bytes, channels };
        let layout = match format {
            Format::B8G8R8A8_UNORM | Format::B8G8R8A8_SRGB => packed(4, [(16, 8), (8, 8), (0, 8), (24, 8)]),
            Format::R8G8B8A8_UNORM
            | Format::R8G8B8A8_SRGB
            | Format::A8B8G8R8_UNORM_PACK32
            | Format::A8B8G8R8_SRGB_PACK32 => packed(4, [(0, 8), (8, 8), (16, 8), (24, 8)]),
            Format::A2R10G10B10_UNORM_PACK32 => packed(4, [(20, 10), (10, 10), (0, 10), (30, 2)]),
            Format::A2B10G10R10_UNORM_PACK32 => packed(4, [(0, 10), (10, 10), (20, 10), (30, 2)]),
            Format::R5G6B5_UNORM_PACK16 => packed(2, [(11, 5), (5, 6), (0, 5), (0, 0)]),
            Format::R16G16B16A16_UNORM => packed(8, [(0, 16), (16, 16), (32, 16), (48, 16)]),
            Format::R16G16B16A16_SFLOAT => Layout::HalfFloats,
            _ => return None,
        };
        Some(Self { layout, space })
    }

    /// The bits for the value `level` of the picture in one of the four channels.
    fn bits(self, channel: usize, level: usize) -> u64 {
        let value = level as f32 / 255.0;
        let value = match self.space {
            _ if channel == 3 => value,
            ColorSpaceKHR::EXTENDED_SRGB_LINEAR_EXT
            | ColorSpaceKHR::BT709_LINEAR_EXT
            | ColorSpaceKHR::BT2020_LINEAR_EXT => value.powf(2.2),
            ColorSpaceKHR::HDR10_ST2084_EXT => value * HDR10_WHITE,
            _ => value,
        };
        match self.layout {
            Layout::Packed { channels, .. } => {
                let (shift, bits) = channels[channel];
                ((value * ((1u32 << bits) - 1) as f32).round() as u64) << shift
            }
            Layout::HalfFloats => half_float(value) << (16 * channel),
        }
    }

    /// The rows of `picture`, with each pixel `scale` times as wide and as high.
    pub(super) fn encode(self, picture: &Picture, scale: usize) -> Vec<u8> {
        let bytes = if let Layout::Packed { bytes, .. } = self.layout { bytes } else { 8 };
        let tables: [[u64; 256]; 4] =
            std::array::from_fn(|channel| std::array::from_fn(|level| self.bits(channel, level)));
        let mut out = Vec::with_capacity(picture.pixels.len() * scale * scale * bytes);
        for row in picture.pixels.chunks_exact(picture.width).flat_map(|row| std::iter::repeat_n(row, scale))
        {
            for pixel in row {
                let word: u64 =
                    tables.iter().zip(pixel).map(|(table, level)| table[usize::from(*level)]).sum();
                (0..scale).for_each(|_| out.extend_from_slice(&word.to_le_bytes()[..bytes]));
            }
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pixel_has_the_bits_of_each_format() {
        let picture = Picture { width: 1, pixels: vec![[255, 51, 0, 255]] };
        let encode = |format, scale| {
            Encoding::new(format, ColorSpaceKHR::SRGB_NONLINEAR).unwrap().encode(&picture, scale)
        };
        assert_eq!(encode(Format::B8G8R8A8_SRGB, 2), [0, 51, 255, 255].repeat(4));
        assert_eq!(
            encode(Format::A2B10G10R10_UNORM_PACK32, 1),
            (3 << 30 | 205 << 10 | 1023u32).to_le_bytes()
        );
        assert_eq!(encode(Format::R5G6B5_UNORM_PACK16, 1), (31 << 11 | 13u16 << 5).to_le_bytes());
        assert_eq!(encode(Format::R16G16B16A16_SFLOAT, 1), 0x3C00_0000_3266_3C00u64.to_le_bytes());
    }
}
