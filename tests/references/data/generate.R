# Writes the simulated data sets that the reference models read. Usage: Rscript generate.R
setwd(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))))

save_csv <- function(data, name, digits = 2) {
  numeric <- vapply(data, is.numeric, TRUE)
  data[numeric] <- round(data[numeric], digits)
  write.csv(data, name, row.names = FALSE, quote = FALSE, na = "")
}

# Four waves with two baseline covariates and one that varies over time.
set.seed(1)
n <- 300
treated <- rbinom(n, 1, 0.5)
ses <- rnorm(n)
shared <- rnorm(n)
level <- 2 + 0.5 * treated + 0.4 * ses + shared
slope <- 0.8 + 0.3 * treated - 0.15 * ses + 0.15 * shared + rnorm(n, sd = 0.5)
stress <- matrix(rnorm(4 * n), n) + 0.3 * ses
waves <- level + outer(slope, c(0, 1.1, 2.1, 3)) + 0.3 * stress + rnorm(4 * n, sd = 0.8)
save_csv(data.frame(t = waves, stress = stress, treated, ses) |>
           setNames(c(paste0("t", 1:4), paste0("stress", 1:4), "treated", "ses")), "growth.csv")

# Two outcomes that cause each other, each with instruments of its own.
set.seed(2)
x <- matrix(rnorm(4 * n), n) + 0.4 * rnorm(n)
shock <- cbind(1 + 0.7 * x[, 1] + 0.4 * x[, 2], -0.5 + 0.6 * x[, 3] - 0.5 * x[, 4]) + rnorm(2 * n) + 0.5 * rnorm(n)
y <- shock %*% t(solve(rbind(c(1, -0.4), c(-0.3, 1))))
save_csv(setNames(data.frame(y, x), c("y1", "y2", paste0("x", 1:4))), "feedback.csv")

# The Holzinger and Swineford tests with an invented survey design. x1..x9 are complete; m1..m6 are x1..x6 with holes.
set.seed(3)
survey <- read.csv("../../../examples/holzinger.csv")[c("male", "age", "school", paste0("x", 1:9))]
n <- nrow(survey)
# Classes gather pupils of like ability, so that ignoring them would give visibly different standard errors.
ability <- ave(survey$x4 + survey$x1 + rnorm(n, sd = 2), survey$school, FUN = function(v) ceiling(30 * rank(v) / length(v)))
survey$class <- ability + 30 * (survey$school == "Pasteur")
survey$site <- sample(c("west", "east", "north"), n, replace = TRUE)
# The weights sum to the sample size neither overall nor within a school, which exposes their normalisation.
survey$weight <- exp(rnorm(n, 0.8, 0.4) + 0.3 * (survey$school == "Pasteur"))
for (j in 1:6) survey[[paste0("m", j)]] <- replace(survey[[paste0("x", j)]], runif(n) < plogis(-2 + 0.4 * survey$age), NA)
save_csv(survey, "survey.csv", 3)

# Binary items on a general and three specific factors, whose loadings are far from proportional and so well identified.
set.seed(4)
n <- 1500
general <- c(1.8, 1.0, 1.4, 0.8, 0.9, 1.7, 1.2, 1.5, 1.3, 0.8, 1.8, 1.1)
specific <- c(0.8, 1.4, 1.1, 1.3, 1.4, 0.9, 1.3, 1.0, 1.1, 1.4, 0.9, 1.2)
predictor <- outer(rnorm(n), general) + matrix(rnorm(3 * n), n)[, rep(1:3, each = 4)] %*% diag(specific)
items <- 1 * (predictor + rlogis(12 * n) > rep(rep(c(-0.8, 0, 0.7), 4), each = n))
save_csv(setNames(data.frame(items), paste0("u", 1:12)), "bifactor.csv")
