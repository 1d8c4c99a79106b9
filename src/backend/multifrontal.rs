//! The multifrontal LU factorisation (Duff and Reid 1984), on faer's supernodes of A + Aᵀ and its dense kernels.
//!
//! A front is the dense matrix of a supernode's unknowns and of the later ones that they touch. Eliminating the first kind
//! leaves an update of the second, which is added to the parent's front. Pivots are sought only among a supernode's own rows, so the
//! fill is known in advance, and a dense row costs nothing. Entries can grow, which the factor reports.
//!
//! On two-dimensional problems of 60,000 unknowns, it factors in less than half the time of faer's sparse LU.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use faer::sparse::linalg::cholesky::supernodal::SymbolicSupernodalCholesky;
use faer::sparse::linalg::cholesky::{SymbolicCholesky, SymbolicCholeskyRaw};
use faer::{Accum, linalg::matmul::matmul};

use super::factors::Inverse;
use super::faer::Faer;
use super::library::Factorizations;
use super::ops::{parallelism, solve_unit_lower, solve_upper_transposed, view, view_mut};
use super::sparse::{SparseOrdering, too_much_fill};
use crate::matrix::Csr;
use crate::prelude::*;

/// Subtrees are cut until each has at most this share of a thread's work, so that the threads end together.
const SUBTREE_SHARE: f64 = 0.25;
/// What a front costs beside its arithmetic, in multiply-adds: for each entry, and in all.
const ENTRY_COST: f64 = 16.0;
const FRONT_COST: f64 = 2e4;

/// The supernodes, in the order of elimination.
struct FrontTree(Arc<SymbolicCholesky<usize>>);

impl FrontTree {
    fn nodes(&self) -> &SymbolicSupernodalCholesky<usize> {
        match self.0.raw() {
            SymbolicCholeskyRaw::Supernodal(nodes) => nodes,
            SymbolicCholeskyRaw::Simplicial(_) => unreachable!("the analysis was by supernodes"),
        }
    }

    fn len(&self) -> usize {
        self.nodes().n_supernodes()
    }

    /// The place of each unknown in the order of elimination.
    fn places(&self) -> &[usize] {
        self.0.perm().expect("the analysis orders the unknowns").arrays().1
    }

    /// The places that a node eliminates.
    fn pivots(&self, node: usize) -> Range<usize> {
        self.nodes().supernode_begin()[node]..self.nodes().supernode_end()[node]
    }

    /// The later places in its front, in rising order.
    fn border(&self, node: usize) -> &[usize] {
        self.nodes().supernode(node).pattern()
    }

    fn parent(&self, node: usize) -> Option<usize> {
        self.border(node)
            .first()
            .map(|first| self.nodes().supernode_end().partition_point(|end| end <= first))
    }

    /// Where some `places`, in rising order, stand in the front of `node`.
    fn positions(&self, places: &[usize], node: usize) -> Vec<usize> {
        let mut front = self.pivots(node).chain(self.border(node).iter().copied()).enumerate();
        places.iter().filter_map(|&place| Some(front.find(|&(_, other)| other == place)?.0)).collect()
    }

    /// The nodes of whole subtrees for each thread, and last the nodes above them.
    fn shares(&self) -> Vec<Vec<usize>> {
        let parents: Vec<_> = (0..self.len()).map(|node| self.parent(node)).collect();
        let mut works = vec![0.0; self.len()];
        let mut total = 0.0;
        for (node, &parent) in parents.iter().enumerate() {
            let pivots = self.pivots(node).len() as f64;
            let work = works[node]
                + FRONT_COST
                + (pivots + ENTRY_COST) * (pivots + self.border(node).len() as f64).powi(2);
            works[node] = work;
            *parent.map_or(&mut total, |parent| &mut works[parent]) += work;
        }
        let count = threads::count(total);
        let mut loads = vec![0.0_f64; count];
        let mut owners = vec![count; self.len()];
        for node in (0..self.len()).rev().filter(|&node| works[node] <= SUBTREE_SHARE * total / count as f64)
        {
            owners[node] = parents[node].map_or(count, |parent| owners[parent]);
            if owners[node] == count {
                owners[node] = (0..count).min_by(|&i, &j| loads[i].total_cmp(&loads[j])).unwrap_or(0);
                loads[owners[node]] += works[node];
            }
        }
        let mut shares = vec![Vec::new(); count + 1];
        owners.into_iter().enumerate().for_each(|(node, owner)| shares[owner].push(node));
        shares
    }
}

/// A supernode's part of the factors.
#[derive(Default)]
struct Front {
    /// Row i of its LU is its row `order[i]`.
    order: Vec<usize>,
    /// Its columns of L, and its rows of U, each over the whole front. Their diagonals hold reciprocals.
    lower: Vec<f64>,
    upper: Vec<f64>,
    /// The largest product of an entry of L and one of U.
    growth: f64,
}

/// For each node that is still to come, the sum of its children's updates so far. A node can have thousands of children, so their
/// updates are not kept apart.
type Updates = BTreeMap<usize, AssembledFront>;

struct Elimination<'e> {
    tree: &'e FrontTree,
    /// In the order of elimination: row 2k has row k from the diagonal on, and row 2k + 1 has column k below it.
    arrows: Csr,
}

impl Elimination<'_> {
    /// The fronts of `nodes`, and the updates that they leave for others. `None` at a pivot of zero.
    fn eliminate(&self, nodes: &[usize], mut updates: Updates) -> Option<(Vec<Front>, Updates)> {
        let mut positions = vec![0; self.arrows.columns];
        let mut fronts = Vec::with_capacity(nodes.len());
        for &node in nodes {
            let places = self.tree.pivots(node).chain(self.tree.border(node).iter().copied());
            places.enumerate().for_each(|(position, place)| positions[place] = position);
            let mut assembled = updates.remove(&node).unwrap_or_else(|| self.empty_front(node));
            self.add_entries(&mut assembled, node, &positions);
            let (front, update) = assembled.factored()?;
            fronts.push(front);
            if let Some(parent) = self.tree.parent(node) {
                let targets = self.tree.positions(self.tree.border(node), parent);
                updates
                    .entry(parent)
                    .or_insert_with(|| self.empty_front(parent))
                    .add_update(&update, &targets);
            }
        }
        Some((fronts, updates))
    }

    fn empty_front(&self, node: usize) -> AssembledFront {
        let pivots = self.tree.pivots(node).len();
        let border = self.tree.border(node).len();
        let zeros = |columns| Array2::zeros((pivots + border, columns).f());
        AssembledFront { left: zeros(pivots), right: zeros(border) }
    }

    /// Adds the matrix's own rows and columns of the pivots of `node`.
    fn add_entries(&self, front: &mut AssembledFront, node: usize, positions: &[usize]) {
        for (k, place) in self.tree.pivots(node).enumerate() {
            self.arrows.row(2 * place).for_each(|(j, value)| front.column(positions[j])[k] += value);
            let column = front.column(k);
            self.arrows.row(2 * place + 1).for_each(|(i, value)| column[positions[i]] += value);
        }
    }
}

/// The columns of a front's pivots, and those of its border.
struct AssembledFront {
    left: Array2<f64>,
    right: Array2<f64>,
}

impl AssembledFront {
    fn column(&mut self, j: usize) -> &mut [f64] {
        let (order, pivots) = self.left.dim();
        let (part, j) = if j < pivots { (&mut self.left, j) } else { (&mut self.right, j - pivots) };
        &mut part.as_slice_memory_order_mut().expect("it is column-major")[j * order..][..order]
    }

    /// Adds the last rows of the columns of `update` at these positions.
    fn add_update(&mut self, update: &[f64], targets: &[usize]) {
        let height = update.len() / targets.len();
        for (column, &j) in update.chunks_exact(height).zip(targets) {
            let sums = self.column(j);
            column[height - targets.len()..].iter().zip(targets).for_each(|(value, &i)| sums[i] += value);
        }
    }

    /// The update is the last rows of the columns that come with the front.
    fn factored(mut self) -> Option<(Front, Vec<f64>)> {
        let (size, pivots) = self.left.dim();
        let (mut corner, mut below) = self.left.view_mut().split_at(Axis(0), pivots);
        let (beside, update) = self.right.view_mut().split_at(Axis(0), pivots);
        let (lu, order) = Faer.lu(Array2::from_shape_fn((pivots, pivots).f(), |place| corner[place]))?;
        let mut upper = Array2::zeros((size, pivots).f());
        let (mut upper_corner, mut rows) = upper.view_mut().split_at(Axis(0), pivots);
        rows.columns_mut().into_iter().zip(&order).for_each(|(mut row, &i)| row.assign(&beside.row(i)));
        solve_unit_lower(lu.view(), rows.view_mut().reversed_axes());
        solve_upper_transposed(lu.view(), below.view_mut().reversed_axes());
        let par = parallelism(update.len() as f64 * pivots as f64);
        matmul(view_mut(update), Accum::Add, view(below.view()), view(rows.t()), -1.0, par);
        corner.assign(&lu);
        upper_corner.assign(&lu.t());

        let [mut lower, mut upper] = [self.left, upper].map(|columns| columns.into_raw_vec_and_offset().0);
        let mut growth = 0.0;
        for (k, (lower, upper)) in lower.chunks_exact_mut(size).zip(upper.chunks_exact_mut(size)).enumerate()
        {
            lower[k] = 1.0;
            growth = worst(growth, max_abs(&aview1(&lower[k..])) * max_abs(&aview1(&upper[k..])));
            upper[k] = Some(upper[k].recip()).filter(|reciprocal| reciprocal.is_finite())?;
        }
        growth
            .is_finite()
            .then(|| (Front { order, lower, upper, growth }, self.right.into_raw_vec_and_offset().0))
    }
}

struct FrontalLu {
    tree: FrontTree,
    fronts: Vec<Front>,
}

/// `None` at a pivot of zero. Neither triangle may have more than `limit` entries.
pub(crate) fn factor_by_fronts(
    matrix: &Csr,
    ordering: &SparseOrdering,
    limit: usize,
) -> Result<Option<Box<dyn Inverse>>> {
    let tree = FrontTree(Arc::clone(ordering.supernodes(matrix, limit)?));
    if tree.0.len_val() > limit {
        return Err(too_much_fill(limit));
    }
    let places = tree.places();
    let arrows = Csr::collect((2 * matrix.columns, matrix.columns), |visit| {
        matrix.for_each_entry(|i, j, value| {
            let [row, column] = [places[i], places[j]];
            visit(2 * row.min(column) + usize::from(row > column), row.max(column), value)
        })
    });
    let elimination = Elimination { tree: &tree, arrows };
    let shares = tree.shares();
    let eliminate_all = || {
        let (top, subtrees) = shares.split_last()?;
        let mut parts = Vec::new();
        let mut updates = Updates::new();
        for part in
            threads::map(subtrees.iter().collect(), |nodes| elimination.eliminate(nodes, Updates::new()))
        {
            let (fronts, left) = part?;
            parts.push(fronts);
            for (parent, mut sum) in left {
                if let Some(earlier) = updates.get(&parent) {
                    sum.left += &earlier.left;
                    sum.right += &earlier.right;
                }
                updates.insert(parent, sum);
            }
        }
        parts.push(elimination.eliminate(top, updates)?.0);
        Some(parts)
    };
    let Some(parts) = eliminate_all() else { return Ok(None) };
    let mut fronts = Vec::from_iter((0..tree.len()).map(|_| Front::default()));
    shares.iter().flatten().zip(parts.into_iter().flatten()).for_each(|(&node, front)| fronts[node] = front);
    Ok(Some(Box::new(FrontalLu { tree, fronts })))
}

impl FrontalLu {
    /// Substitutes forwards with L and backwards with U, or forwards with Uᵀ and backwards with Lᵀ.
    fn substitute(&self, x: &mut [f64], is_transposed: bool) {
        let mut local = Vec::new();
        for (node, front) in self.fronts.iter().enumerate() {
            let (pivots, border) = (self.tree.pivots(node), self.tree.border(node));
            let own = &mut x[pivots.clone()];
            local.clear();
            match is_transposed {
                true => local.extend_from_slice(own),
                false => local.extend(front.order.iter().map(|&i| own[i])),
            }
            local.resize(own.len() + border.len(), 0.0);
            let columns = if is_transposed { &front.upper } else { &front.lower };
            for (k, column) in columns.chunks_exact(local.len()).enumerate() {
                let known = local[k] * column[k];
                own[k] = known;
                local[k + 1..]
                    .iter_mut()
                    .zip(&column[k + 1..])
                    .for_each(|(rest, entry)| *rest -= entry * known);
            }
            border.iter().zip(&local[pivots.len()..]).for_each(|(&place, change)| x[place] += change);
        }
        for (node, front) in self.fronts.iter().enumerate().rev() {
            let pivots = self.tree.pivots(node);
            local.clear();
            local.extend_from_slice(&x[pivots.clone()]);
            local.extend(self.tree.border(node).iter().map(|&place| x[place]));
            let rows = if is_transposed { &front.lower } else { &front.upper };
            for (k, row) in rows.chunks_exact(local.len()).enumerate().rev() {
                local[k] = (local[k] - dot(&row[k + 1..], &local[k + 1..])) * row[k];
                x[pivots.start + if is_transposed { front.order[k] } else { k }] = local[k];
            }
        }
    }

    fn solve(&self, vectors: &mut Array2<f64>, is_transposed: bool) {
        let places = self.tree.places();
        let solve_column = |mut vector: ndarray::ArrayViewMut1<'_, f64>| {
            let mut x = vec![0.0; places.len()];
            vector.iter().zip(places).for_each(|(&entry, &place)| x[place] = entry);
            self.substitute(&mut x, is_transposed);
            vector.iter_mut().zip(places).for_each(|(entry, &place)| *entry = x[place]);
        };
        let columns = vectors.axis_iter_mut(Axis(1));
        match threads::count(ENTRY_COST * self.tree.0.len_val() as f64) {
            1 => columns.for_each(solve_column),
            _ => drop(threads::map(columns.collect(), solve_column)),
        }
    }
}

impl Inverse for FrontalLu {
    fn apply(&self, vectors: &mut Array2<f64>) {
        self.solve(vectors, false);
    }

    fn apply_transposed(&self, vectors: &mut Array2<f64>) {
        self.solve(vectors, true);
    }

    fn growth(&self) -> f64 {
        self.fronts.iter().map(|front| front.growth).fold(1.0, f64::max)
    }
}
