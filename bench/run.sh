#!/usr/bin/env bash
# Prints the tables of docs/performance.md, and draws build/bench/leads.svg. Run it with nothing
# else on the machine. MODELS may list more models to race, as folders of ONNX's backend tests.
set -eu
cd "$(dirname "$0")/.."
tools/packages.sh sanitizers
python=$(tools/pytorch.sh)
"$python" -m pip install --quiet -r bench/requirements.txt
zoo=build/zoo
[ -f $zoo/int8_mobilenet_v2.tflite ] || "$python" bench/make_zoo.py $zoo
[ -f $zoo/trees_xgboost_deep.onnx ] || "$python" bench/make_trees.py $zoo
mkdir -p build/bench

races=()
race() {
    local file=build/bench/${#races[@]}.json
    races+=("$1=$file")
    shift
    "$python" bench/race.py --rounds "${ROUNDS:-3}" --json "$file" "$@" >&2
}

race "Small models, one thread" $zoo/small_*.onnx
race "Mid-sized models, one thread" $zoo/mid_*.onnx
race "Large models, one thread" $zoo/large_*.onnx
race "Large models, two threads" $zoo/large_*.onnx --threads 2
race "Float32 against OpenVINO's default precision" $zoo/large_*.onnx --peer openvino_default
race "Bfloat16 against OpenVINO's default precision" $zoo/large_*.onnx --peer openvino_default --bf16
race "Quantised, one thread" $zoo/int8_*.onnx
race "Trees at batch 10,000, one thread" $zoo/trees_*.onnx --peer onnxruntime --peer onedal
read -ra others <<<"${MODELS:-}"
[ ${#others[@]} = 0 ] || race "Other projects' models, one thread" "${others[@]}"

"$python" bench/report.py build/bench/leads.svg "${races[@]}"
"$python" bench/goals.py $zoo
"$python" bench/choices.py $zoo/small_{encoder,keyword,lenet,mlp}.onnx $zoo/large_mobilenet_v2.onnx
"$python" bench/scaling.py
"$python" bench/portable.py $zoo/{small,large,int8}_*.onnx "${others[@]}"

tools/build.sh build-bench -DTEMPRA_PYTHON=ON -DPython_EXECUTABLE="$python"
export PYTHONPATH=build-bench/python
"$python" bench/python_call.py $zoo/small_mlp.onnx
"$python" bench/start.py $zoo/large_resnet50.onnx
"$python" bench/pytorch.py
"$python" bench/threads.py $zoo/{large_resnet18,large_mobilenet_v2,mid_lstm,small_keyword}.onnx
"$python" bench/streams.py
bench/language.sh
"$python" -m pip install --quiet --only-binary :all: nvidia-dali-cuda120==2.4.0 ||
    echo "DALI cannot be installed here, and is left out" >&2
"$python" bench/pipeline.py build/bench/photos
