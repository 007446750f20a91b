package cli

type edgesCmd struct {
	Add    edgesAddCmd    `cmd:"" help:"Register an edge, and print the command to run there."`
	List   edgesListCmd   `cmd:"" help:"List the registered edges."`
	Remove edgesRemoveCmd `cmd:"" help:"Forget an edge."`
}
