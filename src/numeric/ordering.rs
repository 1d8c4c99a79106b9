//! An indirect sort that all modules share, because the standard library's sort is compiled again for each
//! comparison.

/// Returns the indices of `keys` in order of rising key. Equal keys keep their order.
pub(crate) fn rising_order(keys: impl IntoIterator<Item = f64>) -> Vec<usize> {
    fn sorted(keys: &[f64]) -> Vec<usize> {
        let mut order: Vec<usize> = (0..keys.len()).collect();
        order.sort_by(|&i, &j| keys[i].total_cmp(&keys[j]));
        order
    }
    sorted(&Vec::from_iter(keys))
}
