//! Known draws and dispatches, recorded and submitted in each way, with the validation layer below ours.

use serde_json::{Value, json};

use super::{KNOWN, LAVAPIPE, Studio, VALIDATION, by_squares, known, runs, stand_in, values};
use crate::support::Lab;
use crate::support::graphics::{frames, record};

impl Studio {
    /// The view of `passes` in a `mode`. What that prints has its pixels and the results of its queries.
    fn validated_with(&self, layers: &str, mode: &str) -> Value {
        let (out, view) =
            record(&self.lab, &format!("{} {layers}", self.screen), &format!("-- ./passes {mode}"));
        assert_eq!(out, self.lab.sh(&format!("{} ./passes {mode}", self.screen)), "{mode}");
        view
    }

    fn validated(&self, mode: &str) -> Value {
        self.validated_with(VALIDATION, mode)
    }

    /// Under another name, lavapipe gets the commands that other drivers get.
    fn validated_as_other(&self, mode: &str) -> Value {
        let both = "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation:VK_LAYER_TEST_driver";
        self.validated_with(&format!("{VALIDATION} {} {both}", stand_in("plain")), mode)
    }
}

#[test]
fn each_way_to_record_and_submit_gives_exact_counts() {
    needs_vulkan!();
    let studio = Studio::new(Lab::new());
    let once = json!({"scene": 13, "physics": 13});
    let reused = json!({"scene: render pass 1": 13, "scene: render pass 2": 8, "scene: render pass 3": 4, "physics": 25});
    for (mode, passes) in
        [("plain", &once), ("secondary", &once), ("dynamic", &once), ("resized", &once), ("reused", &reused)]
    {
        let (other, lavapipe) = (studio.validated_as_other(mode), studio.validated(mode));
        assert_eq!(
            (values(&other, &KNOWN), &other["contexts"][0]["renderer"]),
            (by_squares(known), &json!("stand-in")),
            "{mode}"
        );
        let counted = if mode == "secondary" { &KNOWN[..3] } else { &KNOWN };
        assert_eq!(values(&lavapipe, counted), values(&other, counted), "{mode}");
        for view in [other, lavapipe] {
            assert_eq!(
                (&runs(&view), [&view["dropped_frames"], &view["pending_frames"]].map(Value::as_u64)),
                (passes, [Some(0); 2]),
                "{mode}"
            );
        }
    }
    // A driver may fetch the vertices once for all views, so only the samples must double.
    for view in [studio.validated_as_other("multiview"), studio.validated("multiview")] {
        assert_eq!(values(&view, &KNOWN[2..]), by_squares(|squares| json!([8192 * squares, 320 * squares])));
    }
}

#[test]
fn state_that_comes_before_its_pipeline_does_not_crash_lavapipe() {
    needs_vulkan!();
    let view = Studio::new(Lab::new()).validated("early");
    let expected = |squares| if squares < 3 { known(squares) } else { json!([18, 6, 12288, "uncountable"]) };
    assert_eq!(values(&view, &KNOWN), by_squares(expected));
}

#[test]
fn the_validation_layer_lies_below_ours_and_would_see_a_hazard() {
    needs_vulkan!();
    let Studio { lab, screen, .. } = &Studio::new(Lab::new());
    let (out, errors) = lab.expect(
        0,
        &format!("{screen} {VALIDATION} VK_LOADER_DEBUG=layer stallscope record --gpu -- ./passes hazard 1"),
    );
    let chain = errors.split("vkCreateDevice layer callstack").nth(1).unwrap();
    let [ours, validation] =
        ["VK_LAYER_STALLSCOPE", "VK_LAYER_KHRONOS_validation"].map(|name| chain.find(name).unwrap());
    assert!(ours < validation && out.contains("SYNC-HAZARD"), "{out}{errors}");
}

#[test]
fn the_programs_own_queries_go_first() {
    needs_vulkan!();
    let studio = Studio::new(Lab::new());
    let theirs = "used-by-program";
    let expected = |squares| match squares {
        1 => known(1),
        2 => json!([12, 4, theirs, 640]),
        _ => json!([theirs, theirs, 12288, 960]),
    };
    for view in [studio.validated_as_other("queries"), studio.validated("queries")] {
        assert_eq!(values(&view, &KNOWN), by_squares(expected));
    }
}

#[test]
fn secondary_buffers_that_run_twice_are_timed_but_not_counted() {
    needs_vulkan!();
    let view = Studio::new(Lab::new()).validated("shared");
    assert_eq!(values(&view, &KNOWN), by_squares(|_| json!(["uncountable"; 4].to_vec())));
    assert_eq!(runs(&view), json!({"scene": 13, "physics": 1, "secondary command buffers": 12}));
}

#[test]
fn each_device_has_its_own_frames() {
    needs_vulkan!();
    let view = Studio::new(Lab::new()).validated("devices");
    assert_eq!(values(&view, &KNOWN), [by_squares(known), by_squares(known)].concat());
    assert!(view["contexts"][1]["api"].as_str().unwrap().starts_with("Vulkan 1."));
}

#[test]
fn passes_lie_within_their_submits_and_those_within_their_frames() {
    needs_vulkan!();
    let studio = Studio::new(Lab::new());
    // The program waits for each submit. Without calibration, its place is only as good as the bounds.
    for environment in [studio.screen.clone(), studio.on_driver("bare")] {
        let (_, view) = record(&studio.lab, &environment, "-- ./passes plain");
        let span = |it: &Value, length: &str| {
            let start = it["start_ns"].as_u64().unwrap();
            start..=start + it[length].as_u64().unwrap()
        };
        let within = |inner: &Value, outer: &Value, length: &str| {
            let (inner, outer) = (span(inner, "gpu_ns"), span(outer, length));
            !inner.is_empty() && outer.contains(inner.start()) && outer.contains(inner.end())
        };
        let submits = view["submits"].as_array().unwrap();
        for frame in frames(&view) {
            let own = Vec::from_iter(submits.iter().filter(|submit| submit["frame"] == frame["number"]));
            let passes = own[0]["passes"].as_array().unwrap();
            assert!(
                own.len() == 2 && own.iter().all(|submit| within(submit, frame, "frame_ns")),
                "{frame} {own:?}"
            );
            assert!(passes.len() == 2 && passes.iter().all(|pass| within(pass, own[0], "gpu_ns")), "{own:?}");
            assert_eq!(
                frame["gpu_ns"],
                own.iter().map(|submit| submit["gpu_ns"].as_u64().unwrap()).sum::<u64>()
            );
        }
    }
}

#[test]
fn a_program_that_only_computes_gets_its_submits() {
    needs_vulkan!();
    let Studio { lab, .. } = &Studio::new(Lab::new());
    let (_, view) = record(lab, &format!("env -u DISPLAY {LAVAPIPE}"), "-- ./passes compute 3");
    let submits = &view["submits"].as_array().unwrap()[2..5];
    assert!(
        submits
            .iter()
            .all(|it| it["counters"]["compute_invocations"] == 64 * (5 + 400_000) && it["frame"].is_null())
    );
    assert_eq!((frames(&view).len(), &runs(&view)["large"]), (0, &json!(3)));
    assert!(lab.sh("stallscope report -t gpu r.rawdata").contains("6 submits, and no frames"));
    assert_eq!(lab.sh("stallscope report -t gpu --csv r.rawdata").lines().count(), 7);
}
