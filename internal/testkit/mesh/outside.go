package mesh

// Outside stands for a node that something else runs, so that jobs can be sent
// to it. It needs the work type "echo", and dataDir is its datadir as seen from here.
func Outside(id, dataDir string) *Node { return &Node{ID: id, dir: dataDir} }
