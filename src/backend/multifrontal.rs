//! The multifrontal LU factorisation (Duff and Reid 1984), on faer's supernodes of A + Aᵀ and its dense kernels.
//!
//! A front is the dense matrix of a supernode's unknowns and of the later ones that they touch. Eliminating the first kind
//! leaves an update of the second, which is added to the parent's front. An unknown that has no stable pivot in its front is delayed
//! to the parent's. Few are, so the fill is nearly known in advance, and a dense row costs nothing.
//!
//! On two-dimensional problems of 60,000 unknowns, a solve takes about half the time that it does with faer's sparse LU.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use faer::sparse::linalg::cholesky::supernodal::SymbolicSupernodalCholesky;
use faer::sparse::linalg::cholesky::{SymbolicCholesky, SymbolicCholeskyRaw};

use super::factors::Inverse;
use super::front::{Front, FrontFactors};
use super::sparse::{SparseOrdering, too_much_fill};
use crate::matrix::Csr;
use crate::numeric::threads::ENTRY_COST;
use crate::prelude::*;

/// Subtrees are cut until each has at most this share of a thread's work, so that the threads end together.
const SUBTREE_SHARE: f64 = 0.25;
/// The fixed cost of a front, in multiply-adds.
const FRONT_COST: f64 = 2e4;

/// Delayed pivots may make a factor this many times as large as the analysis predicts.
const MAX_FILL_RATIO: usize = 2;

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

    /// Returns the position of each unknown in the order of elimination, which is called its place.
    fn places(&self) -> &[usize] {
        self.0.perm().expect("the analysis orders the unknowns").arrays().1
    }

    /// Returns the places that `node` eliminates.
    fn pivots(&self, node: usize) -> Range<usize> {
        self.nodes().supernode_begin()[node]..self.nodes().supernode_end()[node]
    }

    /// Returns the later places in the front of `node`, in rising order.
    fn border(&self, node: usize) -> &[usize] {
        self.nodes().supernode(node).pattern()
    }

    fn parent(&self, node: usize) -> Option<usize> {
        self.border(node)
            .first()
            .map(|first| self.nodes().supernode_end().partition_point(|end| end <= first))
    }

    /// Returns all places in the front of `node`, including those that its children have `delayed`.
    fn front(&self, node: usize, delayed: Vec<usize>) -> Vec<usize> {
        self.pivots(node).chain(delayed).chain(self.border(node).iter().copied()).collect()
    }

    /// Returns the positions of `places`, which must rise, in the front of `node`.
    fn positions(&self, places: &[usize], node: usize) -> Vec<usize> {
        let mut front = self.pivots(node).chain(self.border(node).iter().copied()).enumerate();
        places.iter().filter_map(|&place| Some(front.find(|&(_, other)| other == place)?.0)).collect()
    }

    /// Returns a list of nodes for each thread, made of whole subtrees, and then a list of the nodes above
    /// those.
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

/// The updates from the children of a node that has not been eliminated yet.
struct Updates {
    /// A node can have thousands of children, so those that delay no pivot are added up as they come.
    sum: Front,
    others: Vec<Front>,
}

/// The factors of some nodes, and the updates that they leave for others.
struct PartialFactors {
    fronts: Vec<FrontFactors>,
    pending: BTreeMap<usize, Updates>,
}

struct Elimination<'e> {
    tree: &'e FrontTree,
    /// In the order of elimination: row 2k has row k from the diagonal on, and row 2k + 1 has column k below it.
    arrows: Csr,
    /// The most entries in a triangle, and in a front.
    limit: usize,
}

impl Elimination<'_> {
    /// Eliminates the `nodes` in order. Returns `None` if the matrix is singular.
    fn eliminate(
        &self,
        nodes: &[usize],
        mut pending: BTreeMap<usize, Updates>,
    ) -> Result<Option<PartialFactors>> {
        let mut positions = [(); 2].map(|()| vec![0; self.arrows.columns]);
        let mut fronts = Vec::with_capacity(nodes.len());
        let mut fill = 0;
        for &node in nodes {
            let updates = pending.remove(&node).unwrap_or_else(|| self.no_updates(node));
            let mut front = self.assembled(node, updates, &mut positions)?;
            let summed = front.rows.len() - self.tree.border(node).len();
            let Some(factors) = front.eliminate(summed) else { return Ok(None) };
            fill += factors.fill();
            if fill > self.limit {
                return Err(too_much_fill(self.limit));
            }
            fronts.push(factors);
            let Some(parent) = self.tree.parent(node) else { continue };
            let updates = pending.entry(parent).or_insert_with(|| self.no_updates(parent));
            if front.delayed()[0].is_empty() {
                let positions = self.tree.positions(self.tree.border(node), parent);
                updates.sum.add(&front, &positions, &positions);
            } else {
                updates.others.push(front);
            }
        }
        Ok(Some(PartialFactors { fronts, pending }))
    }

    fn no_updates(&self, node: usize) -> Updates {
        let places = self.tree.front(node, Vec::new());
        Updates { sum: Front::zeros(places.clone(), places), others: Vec::new() }
    }

    /// Assembles the front of `node`. `positions` is a workspace for the position of each row and each column
    /// in it.
    fn assembled(&self, node: usize, updates: Updates, positions: &mut [Vec<usize>; 2]) -> Result<Front> {
        let Updates { sum: mut front, mut others } = updates;
        let delayed = [0, 1]
            .map(|side| others.iter().flat_map(|child| child.delayed()[side]).copied().collect::<Vec<_>>());
        if !delayed[0].is_empty() {
            let [rows, columns] = delayed.map(|delayed| self.tree.front(node, delayed));
            if rows.len().saturating_mul(columns.len()) > self.limit {
                return Err(too_much_fill(self.limit));
            }
            others.push(std::mem::replace(&mut front, Front::zeros(rows, columns)));
        }
        for (positions, places) in positions.iter_mut().zip(front.remaining()) {
            places.iter().enumerate().for_each(|(position, &place)| positions[place] = position);
        }
        for other in others {
            let [rows, columns] = [0, 1].map(|side| {
                Vec::from_iter(other.remaining()[side].iter().map(|&place| positions[side][place]))
            });
            front.add(&other, &rows, &columns);
        }
        let [row_positions, column_positions] = &*positions;
        for (k, place) in self.tree.pivots(node).enumerate() {
            self.arrows.row(2 * place).for_each(|(j, value)| front.add_entry(k, column_positions[j], value));
            self.arrows.row(2 * place + 1).for_each(|(i, value)| front.add_entry(row_positions[i], k, value));
        }
        Ok(front)
    }
}

struct FrontalLu {
    tree: FrontTree,
    fronts: Vec<FrontFactors>,
}

/// Factors `matrix`, after [`SparseOrdering::analyse_supernodes`]. Returns `None` if it is singular. Apart
/// from delayed pivots, neither triangle may have more than `limit` entries.
pub(crate) fn factor_by_fronts(
    matrix: &Csr,
    ordering: &SparseOrdering,
    limit: usize,
) -> Result<Option<Box<dyn Inverse>>> {
    let tree = FrontTree(Arc::clone(ordering.supernodes().expect("the supernodes were analysed")));
    let places = tree.places();
    let arrows = Csr::collect((2 * matrix.columns, matrix.columns), |visit| {
        matrix.for_each_entry(|i, j, value| {
            let [row, column] = [places[i], places[j]];
            visit(2 * row.min(column) + usize::from(row > column), row.max(column), value)
        })
    });
    let elimination =
        Elimination { tree: &tree, arrows, limit: limit.max(MAX_FILL_RATIO * tree.0.len_val()) };
    let shares = tree.shares();
    let (top, subtrees) = shares.split_last().expect("the last share is the top of the tree");
    let mut found = Vec::new();
    let mut pending = BTreeMap::<usize, Updates>::new();
    for part in threads::map(subtrees.iter().collect(), |nodes| elimination.eliminate(nodes, BTreeMap::new()))
    {
        let Some(part) = part? else { return Ok(None) };
        found.extend(part.fronts);
        for (parent, mut updates) in part.pending {
            if let Some(earlier) = pending.remove(&parent) {
                updates.others.extend(earlier.others.into_iter().chain([earlier.sum]));
            }
            pending.insert(parent, updates);
        }
    }
    let Some(last) = elimination.eliminate(top, pending)? else { return Ok(None) };
    let mut fronts = Vec::from_iter((0..tree.len()).map(|_| FrontFactors::default()));
    let all = found.into_iter().chain(last.fronts);
    shares.iter().flatten().zip(all).for_each(|(&node, front)| fronts[node] = front);
    Ok(Some(Box::new(FrontalLu { tree, fronts })))
}

impl FrontalLu {
    fn solve(&self, vectors: &mut Array2<f64>, is_transposed: bool) {
        let places = self.tree.places();
        let solve_column = |mut vector: ndarray::ArrayViewMut1<'_, f64>| {
            let mut side = vec![0.0; places.len()];
            let mut x = side.clone();
            let mut local = Vec::new();
            vector.iter().zip(places).for_each(|(&entry, &place)| side[place] = entry);
            self.fronts.iter().for_each(|front| front.forward(&mut side, is_transposed, &mut local));
            self.fronts
                .iter()
                .rev()
                .for_each(|front| front.backward(&side, &mut x, is_transposed, &mut local));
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
