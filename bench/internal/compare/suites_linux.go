package compare

var suites = []suite{
	{"real", realSuite},
	{"passthrough", passthroughSuite},
	{"upgrade", upgradeSuite},
	{"relay", relaySuite},
	{"tunnel", tunnelSuite},
}
