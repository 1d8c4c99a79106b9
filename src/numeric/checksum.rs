//! A short digest of numbers that is the same on every machine and in every release.

/// CRC-32 of the little-endian bytes.
pub(crate) fn fingerprint(words: impl IntoIterator<Item = u64>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    words.into_iter().for_each(|word| hasher.update(&word.to_le_bytes()));
    hasher.finalize()
}
