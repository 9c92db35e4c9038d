// Goroutines whose stacks grow, and which change threads, in the middle of traced calls.
package main

import (
	"fmt"
	"time"
)

//go:noinline
func descend(depth int) int {
	var locals [64]int
	locals[depth%64] = depth
	if depth == 1 {
		time.Sleep(2 * time.Millisecond)
		return 1
	}
	return descend(depth-1) + locals[depth%64]
}

func main() {
	sums := make(chan int)
	for i := 0; i < 20; i++ {
		go func() { sums <- descend(200) }()
	}
	total := 0
	for i := 0; i < 20; i++ {
		total += <-sums
	}
	fmt.Println(total)
}
