// Spends the given milliseconds of CPU time in each of the ways in which Go leaves a goroutine's stack.
package main

// extern void calledBack(void);
// static __attribute__((noinline)) void c_work(long n) { for (volatile long i = 0; i < n; i++); }
// static __attribute__((noinline)) void c_caller(void) { calledBack(); __asm__ volatile(""); }
import "C"
import (
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

var sink int

func inlined(n int) {
	for i := 0; i < n; i, sink = i+1, sink+i%(n|3) { // the hot loop
	}
}

func inlinedOuter(n int) { inlined(n) }

//export calledBack
func calledBack() { inlinedOuter(300000) }

//go:noinline
func inGo() { inlinedOuter(300000) }

//go:noinline
func inC() { C.c_work(1000000) }

//go:noinline
func inCallback() { C.c_caller() }

//go:noinline
func onSystemStack() {
	var callers [16]uintptr
	for i := 0; i < 1000; i++ {
		runtime.Callers(0, callers[:])
	}
}

//go:noinline
func inVdso() {
	for i := 0; i < 10000; i++ {
		sink += time.Now().Nanosecond()
	}
}

//go:noinline
func inHandler() {
	for i := 0; i < 200; i++ {
		syscall.RawSyscall(syscall.SYS_TGKILL, uintptr(os.Getpid()), uintptr(syscall.Gettid()), uintptr(syscall.SIGURG))
	}
}

//go:noinline
func yields() {
	for i := 0; i < 1000; i++ {
		runtime.Gosched()
	}
}

var kept [50000]*[4]*int

//go:noinline
func collects() {
	for i := range kept {
		kept[i] = new([4]*int)
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func main() {
	length, _ := strconv.Atoi(os.Args[1])
	for _, way := range []func(){inGo, inC, inCallback, onSystemStack, inVdso, inHandler, yields, collects} {
		for end := cpuTime() + time.Duration(length)*time.Millisecond; cpuTime() < end; {
			way()
		}
	}
}
