// Spins in goroutines under 2,000 calls.
package main

import "time"

var sink uint64

//go:noinline
func hot(end time.Time) {
	for time.Now().Before(end) {
		for i := 0; i < 1000000; i++ {
			sink = sink*1664525 + 1
		}
	}
}

//go:noinline
func nest(left int, end time.Time) {
	if left > 1 {
		nest(left-1, end)
	} else {
		hot(end)
	}
	sink++
}

func main() {
	done := make(chan bool)
	for i := 0; i < 20; i++ {
		go func() { nest(2000, time.Now().Add(25*time.Millisecond)); done <- true }()
		<-done
	}
}
