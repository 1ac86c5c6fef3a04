# Sourced by bash scripts that run several steps, go on after a failure and total the results.
passed=0
failed=0
skipped=0
failures=()

# Usage: number_of WORD LINE
number_of() {
    if [[ $2 =~ ([0-9]+)\ $1 ]]; then echo "${BASH_REMATCH[1]}"; else echo 0; fi
}

# Usage: step NAME COMMAND...
# A command that ends with counts, such as "3 passed, 1 skipped", adds those. Any other counts once.
# A failing exit status always adds at least one failure.
step() {
    local name=$1 start=$SECONDS log status last good bad left_out
    shift
    echo "==== $name"
    log=$(mktemp)
    "$@" 2>&1 | tee "$log"
    status=${PIPESTATUS[0]}
    last=$(grep -v '^make.*: \*\*\*' "$log" | tail -n 1)
    rm -f "$log"
    good=$(number_of passed "$last")
    bad=$(($(number_of failed "$last") + $(number_of error "$last")))
    left_out=$(number_of skipped "$last")
    if ((status != 0 && bad == 0)); then bad=1; fi
    if ((good + bad + left_out == 0)); then good=1; fi
    if ((bad)); then failures+=("$name"); fi
    passed=$((passed + good))
    failed=$((failed + bad))
    skipped=$((skipped + left_out))
    echo "---- $name took $((SECONDS - start)) s"
}

finish() {
    if ((failed)); then printf 'FAILED: %s\n' "${failures[@]}"; fi
    echo "$passed passed, $failed failed, $skipped skipped"
    exit $((failed > 0))
}
