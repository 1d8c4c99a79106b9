//! One style of chart, drawn as SVG.

use std::ops::Range;

use plotters::prelude::*;

use crate::prelude::*;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
/// Lines beyond this many get no entry in the legend, which has no room for them.
const LEGEND: usize = 20;
/// Characters of a label that fit the legend.
const LABEL: usize = 40;

/// The width and the height in pixels that a note keeps clear.
const NOTE_WIDTH: i32 = 64;
const NOTE_HEIGHT: i32 = 22;

/// The width and the height of a chart in pixels.
pub(crate) const CHART_WIDTH: u32 = 720;
pub(crate) const CHART_HEIGHT: u32 = 450;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mark {
    Line,
    Dots,
    /// The area that the points enclose, in a light tint of the first colour.
    Band,
    /// A line between each successive pair of points, in that tint.
    Bars,
}

pub(crate) struct Trace {
    pub label: String,
    pub points: Vec<(f64, f64)>,
    pub mark: Mark,
    /// Notes at some points, in order of priority. One that would overlap an earlier one is left out.
    pub notes: Vec<((f64, f64), String)>,
}

impl Trace {
    pub fn new(label: &str, mark: Mark, points: Vec<(f64, f64)>) -> Self {
        Self { label: label.into(), points, mark, notes: Vec::new() }
    }
}

pub(crate) struct Axis<'n> {
    pub name: &'n str,
    pub is_log: bool,
}

/// Returns the least and the greatest of the `values`, if there are any.
pub(crate) fn extremes(values: impl Iterator<Item = f64> + Clone) -> Option<(f64, f64)> {
    values.clone().reduce(f64::min).zip(values.reduce(f64::max))
}

/// An axis fitted to its values. Plotters gets only moderate numbers, since it can loop without end on others.
struct Scale {
    is_log: bool,
    unit: f64,
    range: Range<f64>,
}

impl Axis<'_> {
    fn shows(&self, value: f64) -> bool {
        value.is_finite() && (value > 0.0 || !self.is_log)
    }

    fn fitted(&self, values: impl Iterator<Item = f64> + Clone) -> Scale {
        let largest = values.clone().fold(1e-300, |top: f64, value| top.max(value.abs()));
        let mut scale =
            Scale { is_log: self.is_log, unit: 10_f64.powf(largest.log10().floor()), range: 0.0..1.0 };
        let (low, high) = extremes(values.map(|value| scale.place(value))).unwrap_or((0.0, 1.0));
        let margin = (0.04 * (high - low)).max(0.02);
        scale.range = low - margin..high + margin;
        scale
    }
}

impl Scale {
    fn place(&self, value: f64) -> f64 {
        if self.is_log { value.log10() } else { value / self.unit }
    }

    /// A wide logarithmic axis is labelled only at whole powers of ten.
    fn tick(&self, place: f64) -> String {
        let width = self.range.end - self.range.start;
        if self.is_log && width >= 2.0 && (place - place.round()).abs() > 1e-6 {
            return String::new();
        }
        let value = if self.is_log { 10_f64.powf(place) } else { (place * 1e6).round() / 1e6 * self.unit };
        if value.is_infinite() {
            return String::new();
        }
        let decimals = if self.is_log && width >= 0.3 { 1 } else { 3 };
        let rounded = format!("{value:.decimals$e}")
            .parse()
            .ok()
            .filter(|rounded: &f64| rounded.is_finite())
            .unwrap_or(value)
            + 0.0;
        if rounded == 0.0 || (1e-2..1e4).contains(&rounded.abs()) {
            format!("{rounded}")
        } else {
            format!("{rounded:e}")
        }
    }

    /// Returns whether `value` lies in the lowest quarter of the axis, and whether it lies in the highest.
    fn ends(&self, value: f64) -> [bool; 2] {
        let share = (self.place(value) - self.range.start) / (self.range.end - self.range.start);
        [share < 0.25, share > 0.75]
    }
}

/// Returns the corner that holds the fewest points.
fn emptiest_corner(series: &[Trace], across: &Scale, up: &Scale) -> SeriesLabelPosition {
    use SeriesLabelPosition::{LowerLeft, LowerRight, UpperLeft, UpperRight};
    let points = || series.iter().flat_map(|series| &series.points);
    let crowd = |right: usize, top: usize| {
        points().filter(|at| across.ends(at.0)[right] && up.ends(at.1)[top]).count()
    };
    let corners = [(UpperRight, 1, 1), (UpperLeft, 0, 1), (LowerLeft, 0, 0), (LowerRight, 1, 0)];
    corners.into_iter().min_by_key(|corner| crowd(corner.1, corner.2)).map_or(UpperRight, |corner| corner.0)
}

/// Draws a chart as SVG text. Points that an axis cannot show are left out.
pub(crate) fn draw(title: &str, x: Axis<'_>, y: Axis<'_>, mut series: Vec<Trace>) -> Result<String> {
    let is_shown = |&(across, up): &(f64, f64)| x.shows(across) && y.shows(up);
    for trace in &mut series {
        trace.points.retain(is_shown);
        trace.notes.retain(|(point, _)| is_shown(point));
    }
    let points = series.iter().flat_map(|series| &series.points);
    let across = x.fitted(points.clone().map(|point| point.0));
    let up = y.fitted(points.map(|point| point.1));
    let mut svg = String::new();
    let mut paint = || {
        let page = SVGBackend::with_string(&mut svg, (CHART_WIDTH, CHART_HEIGHT)).into_drawing_area();
        page.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&page)
            .caption(printable(title), ("sans-serif", 22))
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(76)
            .build_cartesian_2d(across.range.clone(), up.range.clone())?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style(("sans-serif", 15))
            .x_desc(printable(x.name))
            .y_desc(y.name)
            .x_label_formatter(&|&place| across.tick(place))
            .y_label_formatter(&|&place| up.tick(place))
            .draw()?;
        for (k, series) in series.iter().enumerate() {
            let colour = COLOURS[k % COLOURS.len()];
            let is_line = series.mark == Mark::Line;
            let style = if is_line {
                colour.stroke_width(if k < COLOURS.len() { 2 } else { 1 })
            } else {
                colour.filled()
            };
            let points: Vec<_> = series.points.iter().map(|&(x, y)| (across.place(x), up.place(y))).collect();
            let radius = if series.points.len() == 1 { 6 } else { 2 };
            let tint = COLOURS[0].mix(0.25);
            let drawn = match series.mark {
                Mark::Line => chart.draw_series(LineSeries::new(points, style))?,
                Mark::Dots => {
                    chart.draw_series(points.iter().map(|&point| Circle::new(point, radius, style)))?
                }
                Mark::Band => chart.draw_series([Polygon::new(points, tint)])?,
                Mark::Bars => chart
                    .draw_series(points.chunks(2).map(|ends| PathElement::new(ends, tint.stroke_width(4))))?,
            };

            if k < LEGEND && !series.label.is_empty() {
                drawn.label(printable(&series.label)).legend(move |(x, y)| match is_line {
                    true => PathElement::new([(x, y), (x + 20, y)], style).into_dyn(),
                    false => Circle::new((x + 10, y), 4, style).into_dyn(),
                });
            }
        }
        let mut taken: Vec<(i32, i32)> = Vec::new();
        for ((left, top), text) in series.iter().flat_map(|series| &series.notes) {
            let point = (across.place(*left), up.place(*top));
            let pixel = chart.backend_coord(&point);
            let is_right = across.ends(*left)[1];
            let is_clear = |other: &(i32, i32)| {
                (other.0 - pixel.0).abs() > NOTE_WIDTH || (other.1 - pixel.1).abs() > NOTE_HEIGHT
            };
            if taken.iter().all(is_clear) {
                taken.push(pixel);
                let corner = if is_right { (-NOTE_WIDTH, 2) } else { (6, -NOTE_HEIGHT / 2 - 2) };
                let dot = Circle::new((0, 0), 3, BLACK.filled());
                let words = Text::new(text.clone(), corner, ("sans-serif", 14));
                chart.draw_series([EmptyElement::at(point) + dot + words])?;
            }
        }
        if series.iter().any(|series| !series.label.is_empty()) {
            let mut legend = chart.configure_series_labels();
            legend.position(emptiest_corner(&series, &across, &up)).background_style(WHITE.mix(0.8));
            legend.label_font(("sans-serif", 15)).draw()?;
        }
        page.present()
    };
    paint().map_err(|error| Error::other(format_args!("the chart could not be drawn: {error}")))?;
    Ok(svg)
}

/// Plotters escapes markup, but passes on the characters that XML forbids.
fn printable(label: &str) -> String {
    let shown = |(k, c): (usize, char)| match c {
        _ if k == LABEL => '…',
        '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER,
        _ if c.is_control() => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    label.chars().take(LABEL + 1).enumerate().map(shown).collect()
}
