//! What lavapipe lacks, through a layer that stands in for other drivers and aborts if a rule of Vulkan is broken.

use serde_json::json;

use super::{KNOWN, Studio, by_squares, known, runs, values};
use crate::support::Lab;
use crate::support::graphics::{frames, record};

const ALL: &str = "--counters 'front end/*,shaders/*'";
const DRIVERS: [&str; 3] = ["draws", "groups", "busy"];

#[test]
fn the_drivers_counters_are_listed_and_counted_as_far_as_one_run_allows() {
    needs_vulkan!();
    let studio = Studio::new(Lab::new());
    let (lab, driver) = (&studio.lab, studio.on_driver("counters"));
    let listed = lab.json(&format!("{driver} stallscope list gpu --json"));
    let own = listed["vulkan"]["devices"][0]["counters"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["group"].is_string());
    assert_eq!(Vec::from_iter(own.map(|it| &it["name"])), ["draws", "groups", "busy", "cycles"]);

    let (_, view) = record(lab, &driver, &format!("{ALL} -- ./passes plain"));
    let rounded = |frame: serde_json::Value| json!([frame[0], frame[1], frame[2].as_f64().map(f64::round)]);
    let counted = Vec::from_iter(values(&view, &DRIVERS).into_iter().map(rounded));
    assert_eq!(counted, by_squares(|squares| json!([squares, 5 * squares, 50.0])));
    assert!(
        view["warnings"].to_string().contains("cannot count `cycles` in the same run"),
        "{}",
        view["warnings"]
    );

    let (_, view) = record(lab, &driver, "--counters cycles,whole -- ./passes plain");
    assert_eq!(values(&view, &["cycles"]), by_squares(|_| json!([2u64 << 40])));
    assert!(view["warnings"].to_string().contains("has no counter `whole`"), "{}", view["warnings"]);
}

#[test]
fn the_drivers_counters_are_missing_with_a_reason_and_the_others_are_not() {
    needs_vulkan!();
    let studio = Studio::new(Lab::new());
    for (driver, mode, third) in [
        ("counters", "secondary", json!("uncountable")),
        ("counters", "reused", json!("dropped")),
        ("locked", "plain", json!(null)),
    ] {
        let (_, view) = record(&studio.lab, &studio.on_driver(driver), &format!("{ALL} -- ./passes {mode}"));
        assert_eq!(
            (values(&view, &KNOWN), &values(&view, &DRIVERS)[2][0]),
            (by_squares(known), &third),
            "{mode}"
        );
        assert_eq!(view["warnings"].to_string().contains("their lock was refused"), driver == "locked");
    }
}

#[test]
fn a_device_is_asked_only_for_what_it_has() {
    needs_vulkan!();
    let studio = Studio::new(Lab::new());
    let (_, view) = record(&studio.lab, &studio.on_driver("bare"), "-- ./passes plain");
    assert_eq!(
        (&frames(&view)[11]["counters"], runs(&view)),
        (&json!({}), json!({"scene": 13, "physics": 13}))
    );
    assert!(view["warnings"].to_string().contains("no calibrated timestamps"), "{}", view["warnings"]);
    let (out, view) = record(&studio.lab, &studio.on_driver("picky"), "-- ./passes plain");
    assert!(
        out.starts_with("pixels") && view["warnings"].to_string().contains("is not measured"),
        "{out}{view}"
    );
}

#[test]
fn the_queues_of_a_frame_add_up() {
    needs_vulkan!();
    let studio = Studio::new(Lab::new());
    let (_, view) = record(&studio.lab, &studio.on_driver("queues"), "-- ./passes queues");
    assert_eq!(values(&view, &KNOWN), by_squares(known));
    let on_second = view["submits"].as_array().unwrap().iter().filter(|submit| submit["queue_index"] == 1);
    assert_eq!(Vec::from_iter(on_second.map(|submit| &submit["passes"][0]["name"])), ["physics"; 12]);

    // This buffer could run on both queues at once.
    let (_, view) = record(&studio.lab, &studio.on_driver("queues"), "-- ./passes reused-queues");
    assert_eq!(values(&view, &["vertices"]), by_squares(|_| json!(["uncountable"])));
    assert!(
        frames(&view)[0]["gpu_ns"].is_u64() && view["warnings"].to_string().contains("48 render passes"),
        "{view}"
    );
}
