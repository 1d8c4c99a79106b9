//! What the examples with pictures share.

use ndarray::Array1;
use plotters::prelude::*;
use rand::{Rng, SeedableRng};

pub fn noise(count: usize, deviation: f64) -> Array1<f64> {
    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    Array1::from_shape_simple_fn(count, || deviation * random.sample::<f64, _>(rand_distr::StandardNormal))
}

pub fn save(name: &str, svg: String) -> std::io::Result<()> {
    std::fs::create_dir_all("target/pictures")?;
    println!("wrote target/pictures/{name}.svg");
    std::fs::write(format!("target/pictures/{name}.svg"), svg)
}

/// The truth, the data, a fit and perhaps the ends of its band, over the same rising `x`.
pub fn curves<const N: usize>(
    title: &str,
    x: &Array1<f64>,
    curves: [(&str, &Array1<f64>); N],
) -> anyhow::Result<String> {
    let values = curves.iter().flat_map(|curve| curve.1);
    let (low, high) =
        values.fold((0.0_f64, 0.0_f64), |(low, high), &value| (low.min(value), high.max(value)));
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (720, 340)).into_drawing_area();
        page.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&page)
            .caption(title, ("sans-serif", 22))
            .margin(14)
            .x_label_area_size(28)
            .y_label_area_size(44)
            .build_cartesian_2d(x[0]..x[x.len() - 1], 1.1 * low..1.25 * high)?;
        chart.configure_mesh().disable_mesh().label_style(("sans-serif", 15)).draw()?;
        let styles = [
            RGBColor(170, 170, 170).stroke_width(4),
            RGBColor(213, 94, 0).stroke_width(1),
            RGBColor(0, 114, 178).stroke_width(2),
            RGBColor(0, 60, 100).stroke_width(1),
            RGBColor(0, 60, 100).stroke_width(1),
        ];
        for ((label, y), style) in curves.into_iter().zip(styles) {
            let points: Vec<_> = x.iter().copied().zip(y.iter().copied()).collect();
            let pieces = points.split(|point| point.1.is_nan()).filter(|piece| !piece.is_empty());
            let line = chart.draw_series(pieces.map(|piece| PathElement::new(piece, style)))?;
            line.label(label).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperRight)
            .label_font(("sans-serif", 15))
            .draw()?;
        page.present()?;
    }
    Ok(svg)
}
