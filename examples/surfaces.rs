//! What a shift does to a cost: `cargo run --release --features plot --example surfaces`.

use std::f64::consts::FRAC_PI_2;

use ndarray::{Array1, Array2, ArrayView1, array};
use ndarray_tikhonov::{Newton, Objective, Result, Spectrum};
use plotters::coord::Shift;
use plotters::prelude::*;

enum Surface {
    /// x² + cy², for this c.
    Bowl(f64),
    Sines,
}

impl Objective<f64> for Surface {
    fn value(&self, p: ArrayView1<f64>) -> Result<f64> {
        Ok(match self {
            Self::Bowl(c) => p[0] * p[0] + c * p[1] * p[1],
            Self::Sines => p.sin().sum(),
        })
    }

    fn gradient(&self, p: ArrayView1<f64>) -> Result<Array1<f64>> {
        Ok(match self {
            Self::Bowl(c) => array![2.0 * p[0], 2.0 * c * p[1]],
            Self::Sines => p.cos(),
        })
    }

    fn hessian(&self, p: ArrayView1<f64>) -> Result<Array2<f64>> {
        Ok(Array2::from_diag(&match self {
            Self::Bowl(c) => array![2.0, 2.0 * c],
            Self::Sines => -p.sin(),
        }))
    }
}

fn main() -> anyhow::Result<()> {
    let cases = [
        ("x² + 0.5y²", Surface::Bowl(0.5), 0.0),
        ("x²", Surface::Bowl(0.0), 0.0),
        ("x² + 0.05y²", Surface::Bowl(0.05), 0.0),
        ("sin x + sin y", Surface::Sines, 0.0),
        ("sin x + sin y + 0.15(x² + y²)", Surface::Sines, 0.3),
    ];
    // The sines curve down the most at this point, and the bowls curve alike everywhere.
    let crest = array![FRAC_PI_2, FRAC_PI_2];
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (960, 600)).into_drawing_area();
        page.fill(&WHITE)?;
        let (top, bottom) = page.split_vertically(300);
        let panels = [top.split_evenly((1, 3)), bottom.margin(0, 0, 160, 160).split_evenly((1, 2))].concat();
        println!("{:<31}{:<13}{:<13}{:<11}minimiser", "", "at worst", "at minimum", "condition");
        for ((name, surface, lambda), panel) in cases.iter().zip(panels) {
            let minimum = Newton::new(*lambda).minimize(surface, &array![-3.0, 1.0])?;
            let worst = Spectrum::new(&(surface.hessian(crest.view())? + Array2::<f64>::eye(2) * *lambda))?;
            let condition = Spectrum::new(minimum.hessian())?.condition_number();
            let [worst, there] =
                [worst.definiteness(), minimum.definiteness()].map(|shape| format!("{shape:?}"));
            println!(
                "{name:<31}{worst:<13}{there:<13}{condition:<11.0}{:.3}",
                (minimum.x() * 1e3).round() / 1e3 + 0.0
            );
            let cost = |x: f64, y: f64| {
                surface.value(array![x, y].view()).unwrap_or(f64::NAN) + lambda / 2.0 * (x * x + y * y)
            };
            let heights = if matches!(surface, Surface::Sines) { -2.0..7.0 } else { 0.0..24.0 };
            draw(&panel, name, heights, cost, minimum.x())?;
        }
        page.present()?;
    }
    let convex_from = Spectrum::new(&Surface::Sines.hessian(crest.view())?)?.shift_for_floor(0.0)?;
    println!("sin x + sin y + (λ/2)(x² + y²) is convex from λ = {convex_from}");
    std::fs::create_dir_all("target/pictures")?;
    std::fs::write("target/pictures/surfaces.svg", svg)?;
    println!("wrote target/pictures/surfaces.svg");
    Ok(())
}

fn draw(
    panel: &DrawingArea<SVGBackend<'_>, Shift>,
    name: &str,
    heights: std::ops::Range<f64>,
    cost: impl Fn(f64, f64) -> f64,
    minimiser: &Array1<f64>,
) -> anyhow::Result<()> {
    let mut chart = ChartBuilder::on(panel).caption(name, ("sans-serif", 20)).margin(8).build_cartesian_3d(
        -4.0..4.0,
        heights,
        -4.0..4.0,
    )?;
    chart.with_projection(|mut view| {
        (view.pitch, view.yaw, view.scale) = (0.45, 0.45, 0.7);
        view.into_matrix()
    });
    chart
        .configure_axes()
        .max_light_lines(0)
        .x_labels(5)
        .y_labels(5)
        .z_labels(5)
        .label_style(("sans-serif", 13))
        .draw()?;
    let (across, along) = (Array1::linspace(-4.0, 4.0, 17), Array1::linspace(-4.0, 4.0, 33));
    for &fixed in &across {
        let style = RGBColor(0, 114, 178).mix(0.7);
        chart.draw_series(LineSeries::new(along.iter().map(|&x| (x, cost(x, fixed), fixed)), style))?;
        chart.draw_series(LineSeries::new(along.iter().map(|&y| (fixed, cost(fixed, y), y)), style))?;
    }
    let (x, y) = (minimiser[0], minimiser[1]);
    chart.draw_series([Circle::new((x, cost(x, y), y), 5, RGBColor(213, 94, 0).filled())])?;
    Ok(())
}
