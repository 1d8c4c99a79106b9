//! Pictures of digits, 8×8 with grey levels from 0 to 16, in rows of 64.

use anyhow::{anyhow, bail};
use ndarray::{Array1, Array2, s};
use rand::{Rng, SeedableRng};

/// The strokes of each digit, as points of a 3×3 keypad with 1 at the top left.
const STROKES: [&str; 10] =
    ["13971", "428", "13679", "135697", "14639", "314697", "247964", "138", "13791", "641368"];

/// From the CSV file that the first argument names, with the label last and no header. Without one, 1,800 are drawn.
pub fn digits() -> anyhow::Result<(Array2<f64>, Array1<usize>)> {
    let Some(path) = std::env::args().nth(1) else { return Ok(drawn(1_800)) };
    let read = || {
        csv::ReaderBuilder::new()
            .has_headers(false)
            .trim(csv::Trim::All)
            .from_path(&path)?
            .deserialize()
            .collect()
    };
    let rows: csv::Result<Vec<Vec<f64>>> = read();
    let rows =
        rows.map_err(|error| anyhow!("{path} must hold numbers between commas, and no header: {error}"))?;
    if let Some(i) =
        rows.iter().position(|row| row.len() != 65 || !(0..10).any(|digit| f64::from(digit) == row[64]))
    {
        bail!("row {} of {path} needs 64 pixels, and then a label from 0 to 9", i + 1);
    }
    let table = Array2::from_shape_vec((rows.len(), 65), rows.concat())?;
    Ok((table.slice(s![.., ..64]).to_owned(), table.column(64).mapv(|label| label as usize)))
}

/// By an unsteady hand.
fn drawn(count: usize) -> (Array2<f64>, Array1<usize>) {
    let (mut random, mut pictures) =
        (rand::rngs::StdRng::seed_from_u64(1), Array2::<f64>::zeros((count, 64)));
    for (i, mut picture) in pictures.rows_mut().into_iter().enumerate() {
        let mut shake = || random.random_range(-1.1..1.1);
        let point = |key: u8| {
            [
                1.5 + 2.0 * f64::from((key - b'1') % 3) + shake(),
                0.7 + 2.8 * f64::from((key - b'1') / 3) + shake(),
            ]
        };
        let points: Vec<_> = STROKES[i % 10].bytes().map(point).collect();
        for (ends, t) in points.windows(2).flat_map(|ends| (0..=10).map(move |k| (ends, f64::from(k) / 10.0)))
        {
            let [x, y] = [0, 1].map(|axis| (1.0 - t) * ends[0][axis] + t * ends[1][axis]);
            for (k, pixel) in picture.iter_mut().enumerate() {
                *pixel = pixel.max((16.0 * (1.0 - (x - (k % 8) as f64).hypot(y - (k / 8) as f64))).round());
            }
        }
    }
    (pictures, Array1::from_shape_fn(count, |i| i % 10))
}
