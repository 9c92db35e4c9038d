// main.main -> main.outer -> main.hot
package main

import "time"

//go:noinline
func hot(value uint64) uint64 {
	for i := 0; i < 1000000; i++ {
		value = value*1664525 + 1
	}
	return value
}

//go:noinline
func outer() (value uint64) {
	for i := 0; i < 500; i++ {
		value = hot(value)
	}
	return value
}

func main() {
	time.Sleep(time.Duration(outer() & 1))
}
