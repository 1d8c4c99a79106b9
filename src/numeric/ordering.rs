//! The one indirect sort. The standard library's is long, and is compiled again for each comparison.

/// The indices of `keys`, by rising key. Equal keys keep their order.
pub(crate) fn rising_order(keys: impl IntoIterator<Item = f64>) -> Vec<usize> {
    fn sorted(keys: &[f64]) -> Vec<usize> {
        let mut order: Vec<usize> = (0..keys.len()).collect();
        order.sort_by(|&i, &j| keys[i].total_cmp(&keys[j]));
        order
    }
    sorted(&Vec::from_iter(keys))
}
