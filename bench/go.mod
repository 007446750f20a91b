module github.com/holdfast/holdfast/bench

go 1.26.0

require (
	github.com/holdfast/holdfast v0.0.0
	golang.org/x/sync v0.25.0
	golang.org/x/sys v0.50.0
)

replace github.com/holdfast/holdfast => ../
