//! Screens for programs that draw, and their recordings.

use serde_json::Value;

use super::lab::{Lab, Running};

/// What the command printed, and the GPU view.
pub(crate) fn record(lab: &Lab, environment: &str, arguments: &str) -> (String, Value) {
    let (out, errors) = lab.expect(
        0,
        &format!("rm -f r.rawdata; {environment} stallscope record -o r.rawdata --gpu {arguments}"),
    );
    assert!(!errors.contains("warning: The command "), "{out}{errors}");
    (
        out.split("Saved the record").next().unwrap().to_owned(),
        lab.json("stallscope report -t gpu --json r.rawdata"),
    )
}

pub(crate) fn frames(view: &Value) -> &[Value] {
    view["frames"].as_array().unwrap_or_else(|| panic!("{view}"))
}

/// An X server whose pixels are in the file `Xvfb_screen0`, and the environment for using it.
pub(crate) fn x11(lab: &Lab) -> (Running, String) {
    let server = lab.start("Xvfb -displayfd 1 -nolisten tcp -noreset -screen 0 640x480x24 -fbdir .");
    let environment = format!("DISPLAY=:{}", server.startup_output.trim());
    (server, environment)
}

/// A Wayland compositor with the socket `name`, whose screen a window of 500 by 500 pixels fills, and the environment for using it.
pub(crate) fn wayland(lab: &Lab, name: &str) -> (Running, String) {
    let folder = r#"XDG_RUNTIME_DIR="$PWD/run""#;
    lab.sh(&format!(r"mkdir -p -m 700 run; printf '[shell]\npanel-position=none\nstartup-animation=none\n' > run/{name}.ini"));
    let server = lab.spawn(&format!(
        "{folder} exec weston --backend=headless-backend.so --use-pixman --debug --config=$PWD/run/{name}.ini \
         --idle-time=0 --width=500 --height=500 --socket={name} --log={name}.log"
    ));
    lab.await_path(&format!("run/{name}"));
    (server, format!("{folder} WAYLAND_DISPLAY={name}"))
}

/// The pixels of that compositor, each as blue, green and red.
pub(crate) fn wayland_pixels(lab: &Lab, environment: &str) -> Vec<u8> {
    let shot = format!(
        "{environment} weston-screenshooter; pngtopnm wayland-screenshot*.png; rm wayland-screenshot*.png"
    );
    lab.output(&shot).stdout.into_iter().rev().collect()
}

/// Whether `pixels`, in which blue comes first, have the HUD's panel and its graph of frames.
pub(crate) fn has_hud(pixels: &[u8]) -> bool {
    let count =
        |[red, green, blue]: [u8; 3]| pixels.windows(3).filter(|pixel| *pixel == [blue, green, red]).count();
    count([0x14, 0x17, 0x1c]) > 5000 && count([0xe6, 0x9f, 0x00]) > 50
}
