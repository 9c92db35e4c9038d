//! The Vulkan layer, on lavapipe and on a stand-in for other drivers.

/// Returns from the test unless Vulkan can be used, and whatever else is named.
macro_rules! needs_vulkan {
    ($($more:expr),*) => {
        needs!(
            "sampling",
            "Xvfb",
            "glslangValidator",
            "/usr/include/vulkan/vk_layer.h",
            "/usr/share/doc/mesa-vulkan-drivers",
            "/usr/share/doc/vulkan-validationlayers"
            $(, $more)*
        )
    };
}

mod counts;
mod drivers;
mod findings;
mod programs;
mod unharmed;

use serde_json::{Value, json};

use crate::support::graphics::{frames, x11};
use crate::support::{Lab, Running};

const LAVAPIPE: &str =
    r#"VK_ICD_FILENAMES="$(echo /usr/share/vulkan/icd.d/lvp_icd.*json)" XDG_RUNTIME_DIR="$PWD""#;
/// Khronos's layer with its checks of synchronisation. It prints to standard output.
const VALIDATION: &str = "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT:VALIDATION_CHECK_ENABLE_SYNCHRONIZATION_VALIDATION_QUEUE_SUBMIT";

/// A lab with `passes` and the stand-in for drivers, and a screen.
struct Studio {
    /// The environment for lavapipe on that screen.
    screen: String,
    _server: Running,
    lab: Lab,
}

impl Studio {
    fn new(lab: Lab) -> Self {
        lab.build("passes.c", "passes", "-lvulkan -lxcb");
        lab.build("driver.c", "driver.so", "-shared -fPIC");
        lab.sh(
            r#"glslangValidator -V "$W/square.vert" "$W/square.frag"; glslangValidator -V "$W/group.comp""#,
        );
        let layer = json!({
            "name": "VK_LAYER_TEST_driver", "description": "", "type": "GLOBAL", "library_path": "./driver.so",
            "api_version": "1.3.0", "implementation_version": "1",
        });
        std::fs::write(
            lab.path("driver.json"),
            json!({"file_format_version": "1.1.2", "layer": layer}).to_string(),
        )
        .unwrap();
        let (server, display) = x11(&lab);
        Self { screen: format!("{LAVAPIPE} {display}"), _server: server, lab }
    }

    /// The same with the stand-in in one of its modes.
    fn on_driver(&self, mode: &str) -> String {
        format!("{} {}", self.screen, stand_in(mode))
    }
}

fn stand_in(mode: &str) -> String {
    format!(r#"VK_ADD_LAYER_PATH="$PWD" VK_INSTANCE_LAYERS=VK_LAYER_TEST_driver DRIVER={mode}"#)
}

/// For each frame, the value of each counter or why it has none.
fn values(view: &Value, names: &[&str]) -> Vec<Value> {
    let value = |frame: &Value, name: &str| {
        Some(&frame["counters"][name]).filter(|it| !it.is_null()).unwrap_or(&frame["missing"][name]).clone()
    };
    frames(view).iter().map(|frame| names.iter().map(|name| value(frame, name)).collect()).collect()
}

/// For each of the twelve frames of `passes`, what `expected` says of its number of squares.
fn by_squares(expected: impl Fn(u64) -> Value) -> Vec<Value> {
    (0..12).map(|frame| expected(frame % 3 + 1)).collect()
}

const KNOWN: [&str; 4] = ["vertices", "primitives", "samples_passed", "compute_invocations"];

fn known(squares: u64) -> Value {
    json!([6 * squares, 2 * squares, 4096 * squares, 320 * squares])
}

/// The names of the passes, each with its number of runs.
fn runs(view: &Value) -> Value {
    let passes = view["passes"].as_array().unwrap().iter();
    passes.map(|pass| (pass["name"].as_str().unwrap().to_owned(), pass["runs"].clone())).collect()
}
