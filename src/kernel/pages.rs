//! Large allocations. Most of the time to fill a new array is spent on page faults, and huge pages need 512 times fewer.

use num_traits::Zero;

/// The size of a huge page on x86-64, which is a multiple of every ordinary page size.
#[cfg(target_os = "linux")]
const HUGE_PAGE: usize = 1 << 21;

/// Returns `count` zeros, which the caller will all overwrite.
pub(super) fn large_zeros<T: Copy + Zero>(count: usize) -> Vec<T> {
    let zeros = vec![T::zero(); count];
    #[cfg(target_os = "linux")]
    {
        let start = zeros.as_ptr().cast::<u8>();
        let skipped = start.align_offset(HUGE_PAGE);
        let length = size_of_val(&zeros[..]).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if length > 0 {
            // SAFETY: the range lies within the allocation, and this advice does not change its contents. If the
            // kernel refuses it, ordinary pages are used.
            unsafe { libc::madvise(start.add(skipped).cast_mut().cast(), length, libc::MADV_HUGEPAGE) };
        }
    }
    zeros
}
