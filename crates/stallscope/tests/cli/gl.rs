//! The GL layer, on Mesa's software drivers and on its hardware drivers without hardware.

use std::fs;

use serde_json::{Value, json};

use crate::support::graphics::{self, frames, record};
use crate::support::{Lab, Running, needs, wait_until};

const EGL: &str = "/usr/include/EGL/egl.h";
const LLVMPIPE: &str = "LIBGL_ALWAYS_SOFTWARE=1 GALLIUM_DRIVER=llvmpipe";
const SOFTPIPE: &str = "LIBGL_ALWAYS_SOFTWARE=1 GALLIUM_DRIVER=softpipe";

fn with_frames() -> Lab {
    let lab = Lab::new();
    lab.build("frames.c", "frames", "-lEGL -lGL");
    lab
}

fn counts(frame: &Value) -> Value {
    json!(["vertices", "primitives", "samples_passed"].map(|name| &frame["counters"][name]))
}

fn squares(count: usize) -> Value {
    json!([6 * count, 2 * count, 4096 * count])
}

fn assert_known_counts(view: &Value) {
    let expected: Vec<Value> = (0..30).map(|frame| squares(frame % 3 + 1)).collect();
    assert_eq!(frames(view).iter().map(counts).collect::<Vec<_>>(), expected);
    assert_eq!([&view["dropped_frames"], &view["pending_frames"]], [0, 0]);
}

fn screen(lab: &Lab) -> (Running, String) {
    let (server, display) = graphics::x11(lab);
    (server, format!("{LLVMPIPE} {display}"))
}

#[test]
fn known_draws_give_exact_counts() {
    needs!("sampling", EGL);
    let lab = with_frames();
    for (driver, kind) in
        [(LLVMPIPE, "compatible"), (LLVMPIPE, "core"), (SOFTPIPE, "compatible"), (SOFTPIPE, "core")]
    {
        let (_, view) =
            record(&lab, driver, &format!("--counters vertex_inv*,clipper_input -- ./frames count {kind}"));
        assert_known_counts(&view);
        let last = &frames(&view)[29]["counters"];
        assert_eq!([&last["vertex_invocations"], &last["clipper_input"]], [18, 6]);
    }
}

#[test]
fn a_filling_ring_wakes_the_recorder() {
    needs!("sampling", EGL);
    let (_, view) = record(&with_frames(), LLVMPIPE, "-- ./frames cost");
    // The ring holds 992 of these 5,100 frames, and without a wake-up the recorder reads it only once a second.
    assert!(frames(&view).len() > 4000, "{} frames, {} lost", frames(&view).len(), view["lost_frames"]);
}

#[test]
fn fast_frames_are_written_at_short_intervals() {
    needs!("sampling", EGL);
    let lab = with_frames();
    let killer = "sh -c './frames cost; kill -9 $PPID'";
    lab.expect(137, &format!("{LLVMPIPE} stallscope record -o r.rawdata --gpu -- {killer}; exit $?"));
    // The usual interval would have written nothing within the first second.
    let view = lab.json("stallscope report -t gpu --json r.rawdata");
    assert!(frames(&view).len() > 1500, "{} frames", frames(&view).len());
}

#[test]
fn each_context_has_its_own_frames() {
    needs!("sampling", EGL);
    let (_, view) = record(&with_frames(), LLVMPIPE, "-- ./frames two");
    let mut thirds: Vec<&Value> = frames(&view).iter().filter(|frame| frame["number"] == 2).collect();
    thirds.sort_by_key(|frame| frame["counters"]["vertices"].as_u64());
    assert_eq!(
        (frames(&view).len(), [counts(thirds[0]), counts(thirds[1])]),
        (60, [squares(3), squares(30)])
    );
    assert_ne!(thirds[0]["tid"], thirds[1]["tid"]);
}

#[test]
fn a_frame_in_which_the_context_is_released_is_counted_whole() {
    needs!("sampling", EGL);
    assert_known_counts(&record(&with_frames(), LLVMPIPE, "-- ./frames released").1);
}

#[test]
fn a_program_that_never_swaps_is_told_how_to_get_frames() {
    needs!("sampling", EGL);
    let lab = with_frames();
    let (_, view) = record(&lab, LLVMPIPE, "-- ./frames unswapped");
    assert!(
        view["reason"].as_str().or(view["no_frames_reason"].as_str()).unwrap().contains("--frame-end finish")
    );
    assert_known_counts(&record(&lab, LLVMPIPE, "--frame-end finish -- ./frames unswapped").1);
}

#[test]
fn softpipes_spans_are_what_the_program_measures() {
    needs!("sampling", EGL);
    let lab = with_frames();
    for kind in ["core", "es"] {
        let (out, view) = record(&lab, SOFTPIPE, &format!("-- ./frames timed {kind}"));
        let ratio =
            |(own, frame): (&str, &Value)| frame["gpu_ns"].as_f64().unwrap() / own.parse::<f64>().unwrap();
        let mut ratios: Vec<f64> = out.lines().zip(frames(&view)).map(ratio).collect();
        ratios.sort_by(f64::total_cmp);
        assert!(ratios.len() == 8 && ratios[0] > 0.98 && ratios[3] < 1.05, "{ratios:?}");
    }
}

#[test]
fn llvmpipe_is_never_waited_for_and_a_full_ring_drops_frames() {
    needs!("sampling", EGL);
    let (out, view) = record(&with_frames(), &format!("{LLVMPIPE} LP_NUM_THREADS=2"), "-- ./frames ahead");
    assert_eq!((out.as_str(), frames(&view).len(), counts(&frames(&view)[0])), ("ahead\n", 12, squares(20)));
    assert_eq!(
        (&view["dropped_frames"], &frames(&view)[11]["missing"]["samples_passed"]),
        (&json!(4), &json!("dropped"))
    );
    assert!(!view["warnings"].to_string().contains("too short"), "{}", view["warnings"]);
}

#[test]
fn on_llvmpipe_a_pause_is_not_in_the_span_of_the_frame_before() {
    needs!("sampling", EGL);
    let (_, view) = record(&with_frames(), &format!("{LLVMPIPE} LP_NUM_THREADS=2"), "-- ./frames paused");
    let [empty, paused] = [1, 2].map(|number| frames(&view)[number]["gpu_ns"].as_u64().unwrap());
    assert!(empty < paused, "{view}");
}

#[test]
fn the_program_sees_its_own_queries_errors_bindings_and_pixels() {
    needs!("sampling", EGL);
    let lab = with_frames();
    for kind in ["compatible", "core"] {
        let (out, view) = record(&lab, LLVMPIPE, &format!("-- ./frames meddle {kind}"));
        assert_eq!(out, lab.sh(&format!("{LLVMPIPE} ./frames meddle {kind}")));
        assert!(
            out.contains("result 4096")
                && out.contains("error 500")
                && out.contains("across 16384, error 502"),
            "{out}"
        );
        for (name, whole) in [("samples_passed", 8192), ("vertices", 12)] {
            assert!(
                frames(&view)
                    .iter()
                    .all(|frame| frame["counters"][name].is_null() || frame["counters"][name] == whole),
                "{view}"
            );
        }
        let yielded = |name: &str| {
            let frames = frames(&view).iter().filter(|frame| frame["missing"][name] == "used-by-program");
            frames.map(|frame| frame["number"].as_u64().unwrap()).collect::<Vec<_>>()
        };
        if kind == "core" {
            assert_eq!(
                (yielded("samples_passed"), yielded("vertices")),
                (vec![1, 3, 7, 9, 12, 13], vec![4, 10])
            );
        }
    }
}

#[test]
fn a_client_of_the_extension_gets_what_the_specification_says() {
    needs!("sampling", EGL);
    let lab = Lab::new();
    lab.build("monitor.c", "monitor", "-lEGL -lGL");
    for (driver, kind) in [(LLVMPIPE, "compatible"), (LLVMPIPE, "core"), (SOFTPIPE, "core"), (SOFTPIPE, "es")]
    {
        let (out, view) = record(&lab, driver, &format!("-- ./monitor {kind}"));
        assert_eq!(out, "conforms\n");
        if kind != "es" {
            assert_eq!(
                (&frames(&view)[0]["missing"]["vertices"], counts(frames(&view).last().unwrap())),
                (&json!("used-by-program"), squares(1))
            );
        }
    }
}

#[test]
fn other_preloaded_libraries_keep_working() {
    needs!("sampling", EGL);
    let lab = with_frames();
    for handle in ["RTLD_NEXT", r#"'dlopen("libEGL.so.1", RTLD_NOW)'"#] {
        lab.build("overlay.c", "overlay.so", &format!("-shared -fPIC -DHANDLE={handle}"));
        let before_ours = r#"-- sh -c 'LD_PRELOAD=./overlay.so:$LD_PRELOAD exec ./frames count'"#;
        for (environment, command) in [("LD_PRELOAD=./overlay.so", "-- ./frames count"), ("", before_ours)] {
            let (out, view) = record(&lab, &format!("{LLVMPIPE} {environment}"), command);
            assert!(out == "31 swaps\n" || (out == "62 swaps\n" && environment.is_empty()), "{out}");
            assert_known_counts(&view);
        }
    }
}

#[test]
fn a_program_without_gl_is_unaffected_and_keeps_its_samples() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "-fsanitize=address");
    let (_, view) = record(&lab, "ASAN_OPTIONS=detect_leaks=0", "-- ./spin 300");
    assert!(
        view["reason"].as_str().or(view["no_frames_reason"].as_str()).unwrap().contains("no OpenGL context")
    );
    assert!(lab.report("r.rawdata").hot["samples"].as_u64() > Some(100));
    assert!(lab.expect(0, "stallscope hud -- true").1.contains("no HUD"));
    assert!(lab.expect(2, "stallscope record --counters vertices -- true").1.contains("--gpu -- COMMAND"));
}

#[test]
fn the_longest_frame_comes_with_the_function_that_caused_it() {
    needs!("sampling", EGL);
    let lab = with_frames();
    let (_, view) = record(&lab, SOFTPIPE, "--counters no_such -- ./frames hitch");
    let worst = view["worst_frames"].as_array().unwrap().iter().find(|frame| frame["number"] == 20).unwrap();
    assert!(
        worst["functions"][0]["name"] == "hitch" && worst["cpu_ns"].as_u64() > Some(199_000_000),
        "{worst}"
    );
    let text = lab.sh("stallscope report -t gpu r.rawdata");
    assert!(
        ["30 frames", "hitch", "has no counter `no_such`"].iter().all(|part| text.contains(part)),
        "{text}"
    );
}

#[test]
fn debians_programs_and_both_toolkits_have_frames() {
    needs!(
        "sampling",
        "Xvfb",
        "glxgears",
        "glmark2",
        "glmark2-es2",
        "/usr/include/SDL2/SDL.h",
        "/usr/include/GLFW/glfw3.h"
    );
    let lab = Lab::new();
    let (_server, screen) = screen(&lab);
    let scene = "-s 200x200 -b build:nframes=20 -b texture:nframes=20";
    for (command, api, vertices) in [
        ("-d 3 -- glxgears", "GLX, OpenGL 4", json!(1076)),
        ("-d 3 -- es2gears_x11", "EGL, OpenGL ES", Value::Null),
        (&format!("-- glmark2 {scene}"), "GLX, OpenGL 4", json!(21516)),
        (&format!("-- glmark2-es2 {scene}"), "EGL, OpenGL ES", Value::Null),
    ] {
        let (_, view) = record(&lab, &screen, command);
        let frame = &frames(&view)[5];
        assert!(
            view["contexts"][0]["api"].as_str().unwrap().starts_with(api) && frame["gpu_ns"].is_u64(),
            "{command}: {frame}"
        );
        assert_eq!(frame["counters"]["vertices"], vertices, "{command}");
        // The swap waits for llvmpipe, so a span ends within it.
        let ends_in_the_swap = |frame: &&Value| {
            let [span, whole, swap] =
                ["gpu_ns", "frame_ns", "swap_ns"].map(|key| frame[key].as_u64().unwrap_or(0));
            (whole - swap..whole).contains(&span)
        };
        assert!(2 * frames(&view).iter().filter(ends_in_the_swap).count() > frames(&view).len(), "{command}");
        assert!(!view["warnings"].to_string().contains("too short"), "{command}");
    }
    lab.build("toolkit.c", "sdl", "-lSDL2");
    lab.build("toolkit.c", "glfw", "-DGLFW -lglfw");
    for (command, api) in
        [("./sdl", "GLX"), ("env SDL_VIDEO_X11_FORCE_EGL=1 ./sdl", "EGL"), ("./glfw", "GLX")]
    {
        let (_, view) = record(&lab, &screen, &format!("-- {command}"));
        assert!(view["contexts"][0]["api"].as_str().unwrap().starts_with(api));
        assert_eq!(
            frames(&view)
                .iter()
                .rev()
                .take(20)
                .map(|frame| &frame["counters"]["vertices"])
                .collect::<Vec<_>>(),
            [3; 20],
            "{command}"
        );
    }
}

#[test]
fn a_context_that_is_destroyed_while_it_is_current_leaves_no_query_open() {
    needs!("sampling", "Xvfb", "valgrind", EGL);
    let lab = Lab::new();
    let (_server, screen) = screen(&lab);
    lab.build("teardown.c", "teardown", "-lGL -lX11");
    let (_, view) =
        record(&lab, &screen, "-f 1 -- valgrind --undef-value-errors=no --log-file=log ./teardown");
    let log = fs::read_to_string(lab.path("log")).unwrap();
    assert!(!log.contains("Invalid write") && log.contains("ERROR SUMMARY"), "{log}");
    assert_eq!(frames(&view).iter().map(|frame| &frame["number"]).collect::<Vec<_>>(), [0, 1].repeat(4));
}

#[test]
fn a_plugin_keeps_the_gl_that_it_brings() {
    needs!("sampling", "/usr/bin/python3");
    let lab = Lab::new();
    lab.sh(
        r#"echo 'char *glGetString(int name) { return "its own"; }' | cc -xc -shared -fPIC -o libown.so -"#,
    );
    lab.sh(r#"echo 'char *glGetString(int); int puts(char *); void run(void) { puts(glGetString(0)); }' | cc -xc -shared -fPIC -o plugin.so - -L. -lown"#);
    let (out, _) = record(
        &lab,
        "LD_LIBRARY_PATH=.",
        r#"-- /usr/bin/python3 -c 'import ctypes; ctypes.CDLL("./plugin.so").run()'"#,
    );
    assert_eq!(out, "its own\n");
}

#[test]
fn a_gl_that_is_unloaded_and_loaded_again_is_still_called() {
    needs!("sampling", "/usr/bin/python3");
    let lab = Lab::new();
    lab.sh(r#"echo 'int puts(char *); void glGetString(int name) { puts("its own"); }' | cc -xc -shared -fPIC -o libown.so -"#);
    lab.sh(r#"echo 'void glGetString(int); void run(void) { glGetString(0); }' | cc -xc -shared -fPIC -o plugin.so - -L. -lown"#);
    // The mapping takes the place that the library has left.
    let program = "import ctypes, _ctypes, mmap
kept = []
for turn in range(3):
    plugin = ctypes.CDLL('./plugin.so', ctypes.RTLD_GLOBAL)
    plugin.run()
    _ctypes.dlclose(plugin._handle)
    kept.append(mmap.mmap(-1, 20480))
";
    fs::write(lab.path("reload.py"), program).unwrap();
    let (out, _) = record(&lab, "LD_LIBRARY_PATH=.", "-- /usr/bin/python3 reload.py");
    assert_eq!(out, "its own\n".repeat(3));
}

#[test]
fn the_hud_is_drawn_over_the_program_and_not_counted_by_it() {
    needs!("Xvfb", "glxgears", EGL);
    let lab = with_frames();
    let (_server, screen) = screen(&lab);
    let pixels = || fs::read(lab.path("Xvfb_screen0")).unwrap();
    for program in ["glxgears", "glxgears -samples 4", "es2gears_x11"] {
        wait_until("the screen is empty", || !graphics::has_hud(&pixels()));
        let _running = lab.spawn(&format!("{screen} stallscope hud -- {program}"));
        wait_until("the HUD is on the screen", || graphics::has_hud(&pixels()));
    }
    assert_eq!(
        lab.expect(0, &format!("{LLVMPIPE} stallscope hud -- ./frames overlaid")),
        ("0 samples under the HUD\n".into(), String::new())
    );
}

fn shim(driver: &str, chip: &str) -> String {
    format!("LD_PRELOAD={}/lib{driver}_noop_drm_shim.so {chip}", needs::drm_shim().display())
}

/// The names of the counters that each frame asked the driver for, and has no answer to.
fn unanswered(view: &Value, is_wanted: impl Fn(&str) -> bool) -> Vec<Vec<&str>> {
    let missing = frames(view).iter().map(|frame| frame["missing"].as_object().unwrap().iter());
    missing
        .map(|all| {
            all.filter(|(name, why)| *why == "pending" && is_wanted(name))
                .map(|(name, _)| name.as_str())
                .collect()
        })
        .collect()
}

#[test]
fn nv50s_counters_rotate_within_their_limit_and_are_dropped_without_a_stall() {
    needs!("sampling", EGL, "drm-shim");
    let (lab, tesla) = (with_frames(), shim("nouveau", "NOUVEAU_CHIPSET=a3"));
    let listed = lab.json(&format!("{tesla} stallscope list gpu --json"));
    let group: Vec<&Value> = listed["gpu"]["counters"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["group"] == "MP counters")
        .collect();
    assert_eq!(
        (group.len(), group[0]),
        (13, &json!({"name": "branch", "group": "MP counters", "at_once": 4}))
    );

    let (_, view) = record(&lab, &tesla, "--counters 'MP counters/*' -- ./frames unfinished");
    let rounds = unanswered(&view, |name| group.iter().any(|counter| counter["name"] == name));
    assert_eq!(rounds.iter().map(Vec::len).take(9).collect::<Vec<_>>(), [4, 4, 4, 1, 4, 4, 4, 1, 0]);
    assert_eq!(
        json!(rounds[..4].concat()),
        json!(group.iter().map(|counter| &counter["name"]).collect::<Vec<_>>())
    );
    assert_eq!((frames(&view).len(), &view["dropped_frames"]), (30, &json!(22)));

    // Tesla's metric and Kepler's counters take slots that no limit accounts for.
    let (_, view) =
        record(&lab, &tesla, "--counters 'prof_trigger_0*,metric-branch_efficiency' -- ./frames unfinished");
    let mut asked = unanswered(&view, |name| name.starts_with("prof") || name.starts_with("metric")).concat();
    asked.sort_unstable();
    asked.dedup();
    assert_eq!(asked.len(), 9, "{asked:?}");
    let (_, view) = record(
        &lab,
        &shim("nouveau", "NOUVEAU_CHIPSET=e4"),
        "--counters 'active_*,inst_*' -- ./frames unfinished",
    );
    assert!(!view["warnings"].to_string().contains("refuses"), "{}", view["warnings"]);
}

#[test]
fn radeonsis_counters_are_listed_and_its_constants_read() {
    needs!("sampling", EGL, "drm-shim");
    let (lab, renoir) = (with_frames(), shim("amdgpu", "AMDGPU_GPU_ID=renoir"));
    let listed = lab.json(&format!("{renoir} stallscope list gpu --json"));
    assert!(listed["gpu"]["counters"].as_array().unwrap().len() > 8000);
    let (_, view) = record(&lab, &renoir, "--counters 'GPIN/*' -- ./frames unfinished");
    assert_eq!(
        [0, 1, 2, 3, 4].map(|index| &frames(&view)[0]["counters"][format!("GPIN_00{index}")]),
        [0, 7, 2, 1, 1]
    );
    let (_, view) =
        record(&lab, &renoir, "--counters 'CB0_000*,CB0_001,CB0_002,CB0_003,CB0_004' -- ./frames unfinished");
    assert_eq!(
        unanswered(&view, |name| name.starts_with("CB0")).iter().map(Vec::len).take(4).collect::<Vec<_>>(),
        [4, 1, 4, 1]
    );
    assert_eq!((frames(&view).len(), &view["dropped_frames"]), (30, &json!(22)));
}
