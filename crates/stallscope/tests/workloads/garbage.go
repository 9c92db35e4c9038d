// Keeps the collector busy with a large heap of pointers, until it is killed.
package main

var kept = make([][]*int, 50000)

//go:noinline
func makeGarbage(slot int) {
	row := make([]*int, 64)
	for index := range row {
		row[index] = new(int)
	}
	kept[slot] = row
}

func main() {
	for count := 0; ; count++ {
		makeGarbage(count % len(kept))
	}
}
