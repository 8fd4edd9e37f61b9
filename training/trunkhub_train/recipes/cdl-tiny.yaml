description: Cross-entropy with CDL_uni on small images, in minutes on a CPU
extend: ce-tiny
cdl: {name: uni, gamma: 4}  # our choice: the paper's 1 tightens the classes less in so short a run
