//! Every picture is well-formed XML, in which labels stay text.

use ndarray::{Array1, Array2, array};
use ndarray_tikhonov::{Criterion, LambdaPath};

use crate::support::*;

fn texts(svg: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(svg).unwrap();
    assert!(!document.descendants().any(|node| node.has_tag_name("script")) && !svg.contains("NaN"));
    document
        .descendants()
        .filter(|node| node.is_text())
        .map(|node| node.text().unwrap().trim().into())
        .collect()
}

#[test]
fn labels_stay_text() {
    let random = &mut Random::new(1);
    let (a, y) = (random.matrix::<f64>(9, 3), random.vector::<f64>(9));
    let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
    let found = texts(&path.plot_trace(&["</text><script>x</script>", "R&D \"é\" ]]>", "a\0b"]).unwrap());
    for label in ["</text><script>x</script>", "R&D \"é\" ]]>", "a\u{fffd}b"] {
        assert!(found.iter().any(|text| text == label), "{label} is not in {found:?}");
    }
    assert_invalid(path.plot_trace(&["one"]), "labels", "3 entries");
    assert_invalid(path.plot_l_curve(-1.0), "lambda", "-1");
}

#[test]
fn the_l_curve_labels_its_points() {
    let shaw = inverse::shaw(32);
    let y = shaw.a.dot(&shaw.x) + Random::new(2).vector::<f64>(32) * 0.01;
    let found = texts(&LambdaPath::new(&least_squares(&shaw.a), &y).unwrap().plot_l_curve(1e-4).unwrap());
    assert!(found.iter().filter(|text| text.starts_with("λ = 1e")).count() >= 5, "{found:?}");
}

#[test]
fn degenerate_and_extreme_paths_are_drawn() {
    let shaw = inverse::shaw(16);
    let y = shaw.a.dot(&shaw.x) + Random::new(2).vector::<f64>(16) * 0.01;
    for (a, y) in [
        (&shaw.a * 1e100, &y * 1e-100),
        (&shaw.a * 1e-100, &y * 1e150),
        (shaw.a.clone(), Array1::zeros(16)),
        (Array2::zeros((16, 2)), y.clone()),
        (Array2::zeros((16, 0)), y),
        (array![[1.0]], array![1.0]),
    ] {
        let path = LambdaPath::new(&least_squares(&a), &y).unwrap();
        for (title, svg) in [
            ("L-curve", path.plot_l_curve(0.0)),
            ("GCV", path.plot_criterion(Criterion::gcv())),
            ("Picard plot", path.plot_picard()),
            ("Ridge trace", path.plot_trace(&[])),
        ] {
            assert!(texts(&svg.unwrap()).iter().any(|text| text == title));
        }
    }
}

#[test]
fn each_term_has_a_chart() {
    let (a, y) = crate::additive::gaussian_data();
    let fit = crate::additive::every_term(ndarray_tikhonov::Family::Gaussian).fit(&a, &y).unwrap();
    let found = texts(&fit.plot_terms(0.95, &["<script>", "hour", "east", "north", "a\0b", "R&D"]).unwrap());
    for title in ["smooth(<script>)", "periodic(hour)", "tensor(east, north)", "random(R&D)"] {
        assert!(found.iter().any(|text| text == title), "{title} is not in {found:?}");
    }
    assert!(texts(&fit.plot_terms(0.5, &[]).unwrap()).contains(&"smooth(x0)".into()));
    assert_invalid(fit.plot_terms(0.95, &["one"]), "names", "6");
}
