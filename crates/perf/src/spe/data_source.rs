//! What a data source packet means, which each maker of cores decides for itself.

use stallscope_types::Supplier;

const ARM: u64 = 0x41;
const HISILICON: u64 = 0x48;
const MICROSOFT: u64 = 0x6d;
const AMPERE: u64 = 0xc0;
/// Neoverse N1, V1, N2, V2 and V3, and Cortex X1C, X3, X925, A720 and A725.
const ARM_PARTS: [u64; 12] =
    [0xd0c, 0xd40, 0xd49, 0xd4f, 0xd83, 0xd84, 0xd4c, 0xd4e, 0xd85, 0xd81, 0xd89, 0xd87];

/// The meaning of `source` on the core that `midr` identifies.
pub(super) fn supplier(midr: u64, source: u64) -> Supplier {
    let (peer, modified): (&[u64], &[u64]) = match (midr >> 24 & 0xff, midr >> 4 & 0xfff) {
        (ARM | MICROSOFT, part) if ARM_PARTS.contains(&part) => (&[9, 10, 12, 13], &[]),
        (HISILICON, 0xd06) => (&[0, 4, 6], &[1, 3, 5, 7, 17]),
        (AMPERE, 0xac4) => (&[0, 5], &[]),
        _ => return Supplier::Unknown,
    };
    if modified.contains(&source) {
        Supplier::ModifiedPeer
    } else if peer.contains(&source) {
        Supplier::Peer
    } else {
        Supplier::Ordinary
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_value_means_different_things_on_different_cores() {
        let (n1, hip12, ampere, kunpeng_920) = (0x413f_d0c1, 0x480f_d060, 0xc00f_ac40, 0x481f_d010);
        let on_each = |source| [n1, hip12, ampere, kunpeng_920].map(|midr| supplier(midr, source));
        use Supplier::{ModifiedPeer, Ordinary, Peer, Unknown};
        assert_eq!(on_each(0), [Ordinary, Peer, Peer, Unknown]);
        assert_eq!(on_each(5), [Ordinary, ModifiedPeer, Peer, Unknown]);
        assert_eq!(on_each(9), [Peer, Ordinary, Ordinary, Unknown]);
    }
}
