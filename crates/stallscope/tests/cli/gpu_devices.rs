//! The use of whole GPUs, from a stand-in for NVIDIA's library.

use serde_json::{Value, json};

use crate::support::Lab;

pub(crate) fn with_nvml() -> Lab {
    let lab = Lab::new();
    lab.build("nvml.c", "libnvidia-ml.so.1", "-shared -fPIC");
    lab
}

fn assert_readings(view: &Value) {
    let devices: Vec<&Value> =
        view["devices"].as_array().unwrap().iter().filter(|device| device["source"] == "nvml").collect();
    let means = |device: &Value| -> Value {
        device["metrics"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, course)| (name.clone(), course["mean"].clone()))
            .collect()
    };
    let first = json!({
        "busy": 0.75, "sm_active": 0.1, "sm_occupancy": 0.15, "dram_bandwidth": 0.5, "memory_busy": 0.25,
        "memory_bytes": 1u64 << 30, "memory_total_bytes": 8u64 << 30, "power_watts": 250.5,
    });
    assert_eq!(
        [means(devices[0]), means(devices[1])],
        [first, json!({"memory_bytes": 2u64 << 30, "memory_total_bytes": 8u64 << 30})]
    );
    let user = &devices[0]["processes"][0];
    assert_eq!(
        json!([devices[0]["id"], user["pid"], user["name"], user["memory_bytes"]]),
        json!(["0000:1a:00.0", 1, null, 512 << 20])
    );
    assert!((user["busy"].as_f64().unwrap() - 0.5).abs() < 1e-9);
}

#[test]
fn record_and_stat_give_nvmls_readings_and_leave_out_what_it_lacks() {
    needs!("sampling");
    let lab = with_nvml();
    lab.sh("LD_LIBRARY_PATH=. stallscope record --gpu -o r.rawdata -- sleep 0.8");
    assert_readings(&lab.json("stallscope report -t gpu --json r.rawdata"));
    assert_readings(&lab.json("LD_LIBRARY_PATH=. stallscope stat --json -- sleep 0.8"));
    let text = lab.sh("stallscope report -t gpu r.rawdata");
    assert!(
        ["no OpenGL context", "75.0%", "250.5 W", "pid 1 50.0% 512 MiB"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
    assert!(
        lab.sh("LD_LIBRARY_PATH=. stallscope stat --csv -- true")
            .contains(",GPU 0000:1a:00.0,busy,0.7500,ratio,")
    );
}
