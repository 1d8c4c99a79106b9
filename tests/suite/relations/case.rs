//! A problem with every argument that some entry point takes, and the way that it is handed over.

use ndarray::{Array, Array1, Array2, ArrayRef, ArrayView, Axis, Dimension, Ix1, Ix2, Slice};
use ndarray_tikhonov::{Operand, Penalty};

use crate::support::statistics::{Ridged, differences};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Reversed,
    Strided,
    Transposed,
    /// With a stride of 0, if all rows are alike.
    Broadcast,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Dense,
    #[cfg(feature = "sparse")]
    Sparse {
        by_rows: bool,
    },
    Operator,
}

/// How the penalty ‖Lx‖² is stated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Diagonal,
    NormOf,
    Quadratic,
}

#[derive(Clone)]
pub struct Case {
    pub name: String,
    pub problem: Ridged,
    pub offset: Array1<f64>,
    pub lower: Array1<f64>,
    pub upper: Array1<f64>,
    pub form: Form,
    pub storage: Storage,
    /// An argument that is not in the standard layout.
    pub layout: Option<(&'static str, Layout)>,
    /// The format in which a fit is saved and reopened before it is asked.
    pub format: Option<&'static str>,
}

/// An array in some layout.
pub struct Held<D>(Array<f64, D>, D);

impl<D: Dimension> Held<D> {
    pub fn view(&self) -> ArrayView<'_, f64, D> {
        self.0.broadcast(self.1.clone()).unwrap()
    }
}

/// A matrix in some storage.
pub enum Matrix {
    Dense(Held<Ix2>),
    #[cfg(feature = "sparse")]
    Sparse(sprs::CsMat<f64>),
    Operator(Box<dyn ndarray_tikhonov::LinearOperator<f64>>),
}

impl Matrix {
    pub fn operand(&self) -> Operand<'_, f64> {
        match self {
            Self::Dense(held) => held.view().into(),
            #[cfg(feature = "sparse")]
            Self::Sparse(matrix) => matrix.into(),
            Self::Operator(operator) => Operand::operator(operator.as_ref()),
        }
    }
}

/// The arguments of a case, ready to be borrowed.
pub struct Arguments<'c> {
    pub case: &'c Case,
    pub lambda: f64,
    pub a: Matrix,
    pub y: Held<Ix1>,
    pub weights: Held<Ix1>,
    pub prior: Held<Ix1>,
    diagonal: Held<Ix1>,
    penalty: Matrix,
}

impl Arguments<'_> {
    pub fn penalty(&self) -> Penalty<'_, f64> {
        match self.case.form {
            Form::Diagonal => Penalty::diagonal(self.diagonal.view()),
            Form::NormOf => Penalty::norm_of(self.penalty.operand()),
            Form::Quadratic => Penalty::quadratic(self.penalty.operand()),
        }
    }
}

impl Case {
    /// With weights, a prior and a diagonal penalty that all vary.
    pub fn new(name: impl ToString, a: Array2<f64>, lambda: f64) -> Self {
        let (m, n) = a.dim();
        let wave =
            |count: usize, phase: f64| Array1::from_shape_fn(count, |i| ((i * i) as f64 + phase).sin());
        let y = a.dot(&wave(n, 1.0)).mapv(f64::atan) + wave(m, 2.0) / 2.0;
        let problem = Ridged {
            weights: Array1::from_shape_fn(m, |i| [1.0, 0.5, 3.0][i % 3]),
            root: Array2::from_diag(&Array1::from_shape_fn(n, |j| 1.0 + (j % 3) as f64)),
            prior: wave(n, 3.0) / 4.0,
            ..Ridged::new(a, y, lambda)
        };
        let lower = wave(n, 4.0) / 8.0 - 0.1;
        Self {
            name: name.to_string(),
            problem,
            offset: wave(m, 5.0) / 3.0,
            upper: &lower + 0.4,
            lower,
            form: Form::Diagonal,
            storage: Storage::Dense,
            layout: None,
            format: None,
        }
    }

    pub fn with_differences(mut self, order: usize) -> Self {
        (self.problem.root, self.form) = (differences(order, self.problem.a.ncols()), Form::NormOf);
        self
    }

    pub fn held<D: Dimension>(&self, argument: &str, values: &ArrayRef<f64, D>) -> Held<D> {
        let mut stored = values.as_standard_layout().into_owned();
        match self.layout.filter(|layout| layout.0 == argument).map(|layout| layout.1) {
            None => {}
            Some(Layout::Reversed) => {
                let axes = || (0..values.ndim()).map(Axis);
                axes().for_each(|axis| stored.invert_axis(axis));
                stored = stored.as_standard_layout().into_owned();
                axes().for_each(|axis| stored.invert_axis(axis));
            }
            Some(Layout::Strided) => {
                stored = Array::from_elem(values.raw_dim() * 2, f64::NAN);
                stored.slice_each_axis_inplace(|_| Slice::new(0, None, 2));
                stored.assign(values);
            }
            Some(Layout::Transposed) => stored = values.t().as_standard_layout().into_owned().reversed_axes(),
            Some(Layout::Broadcast) => {
                let first = values.slice_axis(Axis(0), Slice::from(..1));
                if first.broadcast(values.raw_dim()).unwrap() == values.view() {
                    stored = first.to_owned();
                }
            }
        }
        Held(stored, values.raw_dim())
    }

    pub fn matrix(&self, argument: &str, values: &Array2<f64>) -> Matrix {
        match self.storage {
            Storage::Dense => Matrix::Dense(self.held(argument, values)),
            #[cfg(feature = "sparse")]
            Storage::Sparse { by_rows } => {
                Matrix::Sparse(crate::sparse::compressed(values)[usize::from(!by_rows)].clone())
            }
            Storage::Operator => Matrix::Operator(Box::new(operator(values))),
        }
    }

    pub fn arguments(&self) -> Arguments<'_> {
        let Ridged { a, y, weights, root, prior, lambda, .. } = &self.problem;
        let square = root.t().dot(root);
        Arguments {
            case: self,
            lambda: *lambda,
            a: self.matrix("a", a),
            y: self.held("y", y),
            weights: self.held("weights", weights),
            prior: self.held("prior", prior),
            diagonal: self.held("penalty", &square.diag()),
            penalty: self.matrix("penalty", if self.form == Form::Quadratic { &square } else { root }),
        }
    }

    /// The fit itself, or what comes back from its saved form.
    #[cfg(feature = "serde")]
    pub fn reopened<V: serde::Serialize + serde::de::DeserializeOwned>(&self, fit: V) -> V {
        match self.format {
            None => fit,
            Some("JSON") => crate::saved::reloaded(&fit),
            Some(_) => ron::from_str(&ron::to_string(&fit).unwrap()).unwrap(),
        }
    }

    #[cfg(not(feature = "serde"))]
    pub fn reopened<V>(&self, fit: V) -> V {
        assert!(self.format.is_none());
        fit
    }
}
