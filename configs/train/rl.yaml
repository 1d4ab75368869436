# accelerate launch -m codexlab.train rl --model MODEL --data PROBLEMS --out DIR
# The batch size, the run's length, a sample's length and the learning rate are worked out from the model and the data.
objective: rl
